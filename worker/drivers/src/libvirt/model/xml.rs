//! Paths into an [`xmltree`] element, and a way in and out of it that gives back all that was read: other tools
//! keep their own data in a domain's XML.
//!
//! Names keep their prefix, and namespace declarations are attributes like any other.

use std::{fmt::Display, str::FromStr};

use vmjobs_schemas::{Code, Failure};
use xml::{
    escape::{escape_str_attribute, escape_str_pcdata},
    reader::XmlEvent,
};
pub use xmltree::Element;
use xmltree::{EmitterConfig, Namespace, ParserConfig, XMLNode};

/// The limit of libvirt's own parser.
const DEEPEST: usize = 256;

/// In place of `Element::parse`, which drops the prefixes of attributes and recurses without a limit.
pub fn parse(text: &str) -> Result<Element, Failure> {
    let unreadable = |cause: &dyn Display| {
        Failure::new(Code::PlatformError, format_args!("cannot read libvirt's XML: {cause}"))
    };
    let mut open: Vec<(Element, Namespace)> = Vec::new();
    for event in ParserConfig::new().ignore_comments(false).create_reader(text.trim_start().as_bytes()) {
        let node = match event.map_err(|error| unreadable(&error))? {
            XmlEvent::StartElement { .. } if open.len() == DEEPEST => {
                return Err(unreadable(&"it nests too deeply"));
            }
            XmlEvent::StartElement { name, attributes, namespace } => {
                let mut element = Element::new(&name.borrow().to_repr());
                element.attributes.extend(declarations(&namespace, open.last().map(|(_, outer)| outer)));
                element
                    .attributes
                    .extend(attributes.into_iter().map(|it| (it.name.borrow().to_repr(), it.value)));
                open.push((element, namespace));
                continue;
            }
            XmlEvent::EndElement { .. } => match open.pop() {
                Some((root, _)) if open.is_empty() => return Ok(root),
                Some((element, _)) => XMLNode::Element(element),
                None => break,
            },
            XmlEvent::Characters(text) | XmlEvent::Whitespace(text) | XmlEvent::CData(text) => {
                XMLNode::Text(text)
            }
            XmlEvent::Comment(text) => XMLNode::Comment(text),
            XmlEvent::ProcessingInstruction { name, data } => XMLNode::ProcessingInstruction(name, data),
            _ => continue,
        };
        if let Some((parent, _)) = open.last_mut() {
            parent.children.push(node);
        }
    }
    Err(unreadable(&"it is empty"))
}

/// The bindings in `inner` that it did not inherit.
fn declarations(inner: &Namespace, outer: Option<&Namespace>) -> Vec<(String, String)> {
    let inherited = |prefix: &str| outer.and_then(|outer| outer.get(prefix)).unwrap_or_default();
    inner
        .into_iter()
        .filter(|(prefix, uri)| !matches!(*prefix, "xml" | "xmlns") && inherited(prefix) != *uri)
        .map(|(prefix, uri)| (format!("xmlns:{prefix}").trim_end_matches(':').into(), uri.into()))
        .collect()
}

/// The writer's own escaping leaves tabs and carriage returns bare, and a parser would change those.
fn escape(element: &mut Element) {
    for value in element.attributes.values_mut() {
        *value = escape_str_attribute(value).replace('\t', "&#9;");
    }
    for node in &mut element.children {
        match node {
            XMLNode::Element(child) => escape(child),
            XMLNode::Text(text) => *text = escape_str_pcdata(text).replace('\r', "&#13;"),
            _ => {}
        }
    }
}

/// Whether XML 1.0 can hold `text` at all.
pub fn can_hold(text: &str) -> bool {
    text.chars().all(xml::common::is_xml10_char)
}

/// A path such as `cpu/topology` leads to the first element there, and `target/@dev` to an attribute.
pub trait Paths: Sized {
    fn to_xml(&self) -> String;
    fn attribute(&self, name: &str) -> Option<&str>;
    /// Whether this element binds a prefix, whichever, to the namespace `uri`.
    fn declares(&self, uri: &str) -> bool;
    fn text(&self) -> String;
    fn children(&self) -> impl Iterator<Item = &Element>;
    fn children_mut(&mut self) -> impl Iterator<Item = &mut Element>;
    fn find(&self, path: &str) -> Option<&Element>;
    /// The attribute, or the text of the element.
    fn value(&self, path: &str) -> Option<String>;
    /// The element, which is made if it is missing.
    fn entry(&mut self, path: &str) -> &mut Element;
    /// Sets what [`value`](Self::value) reads.
    fn set(&mut self, path: &str, value: impl Display);
    fn set_text(&mut self, text: impl Display);
    /// Removes the attribute, or every element, at `path`.
    fn unset(&mut self, path: &str);
    fn remove(&mut self, unwanted: impl Fn(&Element) -> bool);
    fn push(&mut self, child: Element);
    /// Puts `child` before the first element that `follows` it, or else last.
    fn insert(&mut self, child: Element, follows: impl Fn(&Element) -> bool);

    fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.value(path)?.trim().parse().ok()
    }

    #[must_use]
    fn with(mut self, path: &str, value: impl Display) -> Self {
        self.set(path, value);
        self
    }
}

impl Paths for Element {
    fn to_xml(&self) -> String {
        let mut config = EmitterConfig::new().write_document_declaration(false).autopad_comments(false);
        config.perform_escaping = false;
        let (mut escaped, mut written) = (self.clone(), Vec::new());
        escape(&mut escaped);
        escaped.write_with_config(&mut written, config).expect("memory takes any tree");
        String::from_utf8_lossy(&written).into()
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    fn declares(&self, uri: &str) -> bool {
        self.attributes.iter().any(|(name, value)| name.starts_with("xmlns") && value == uri)
    }

    fn text(&self) -> String {
        self.get_text().unwrap_or_default().into()
    }

    fn children(&self) -> impl Iterator<Item = &Element> {
        self.children.iter().filter_map(XMLNode::as_element)
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Element> {
        self.children.iter_mut().filter_map(XMLNode::as_mut_element)
    }

    fn find(&self, path: &str) -> Option<&Element> {
        path.split('/').try_fold(self, Element::get_child)
    }

    fn value(&self, path: &str) -> Option<String> {
        match path.rsplit_once('@') {
            Some(("", name)) => self.attribute(name).map(String::from),
            Some((path, name)) => self.find(path.trim_end_matches('/'))?.attribute(name).map(String::from),
            None => self.find(path).map(Self::text),
        }
    }

    fn entry(&mut self, path: &str) -> &mut Element {
        path.split('/').fold(self, |parent, name| {
            if parent.get_child(name).is_none() {
                parent.push(Self::new(name));
            }
            parent.get_mut_child(name).expect("it was found or made")
        })
    }

    fn set(&mut self, path: &str, value: impl Display) {
        match path.rsplit_once('@') {
            Some(("", name)) => drop(self.attributes.insert(name.into(), value.to_string())),
            Some((parent, _)) => self.entry(parent.trim_end_matches('/')).set(&path[parent.len()..], value),
            None => self.entry(path).set_text(value),
        }
    }

    fn set_text(&mut self, text: impl Display) {
        self.children = vec![XMLNode::Text(text.to_string())];
    }

    fn unset(&mut self, path: &str) {
        match (path.split_once('/'), path.strip_prefix('@')) {
            (Some((first, rest)), _) => {
                self.children_mut().filter(|child| child.name == first).for_each(|child| child.unset(rest));
            }
            (None, Some(name)) => drop(self.attributes.shift_remove(name)),
            (None, None) => self.remove(|child| child.name == path),
        }
    }

    fn remove(&mut self, unwanted: impl Fn(&Element) -> bool) {
        self.children.retain(|node| !node.as_element().is_some_and(&unwanted));
    }

    fn push(&mut self, child: Element) {
        self.children.push(XMLNode::Element(child));
    }

    fn insert(&mut self, child: Element, follows: impl Fn(&Element) -> bool) {
        let position = self.children.iter().position(|node| node.as_element().is_some_and(&follows));
        self.children.insert(position.unwrap_or(self.children.len()), XMLNode::Element(child));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_understood_is_written_back_in_its_order() {
        let text = "<a z=\"1&#9;&#xA;2\" b=\"\"><o:app xmlns:o=\"urn:o\" xmlns:p=\"urn:p\" p:id=\"7\" id=\"8\" xml:lang=\"de\">\
                    \n <!--\ta <note>--><?do this?><in xmlns=\"urn:d\">x &amp;&#13; <b xmlns=\"\" /> y</in></o:app></a>";
        assert_eq!(parse(text).unwrap().to_xml(), text);
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| parse(&["<a>".repeat(depth), "</a>".repeat(depth)].concat());
        assert!(nested(DEEPEST).unwrap().to_xml().ends_with("</a>"));
        assert!(nested(DEEPEST + 1).is_err() && nested(100_000).is_err());
    }
}
