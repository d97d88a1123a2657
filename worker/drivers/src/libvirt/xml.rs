//! An XML tree that gives back all that it read: other tools keep their own data in a domain's XML.

use std::fmt::{self, Display, Write};

use vmjobs_schemas::{Code, Failure};
use xml::{
    namespace::Namespace,
    reader::{ParserConfig, XmlEvent},
};

/// The limit of libvirt's own parser.
const DEEPEST: usize = 256;

/// Names keep their prefix, and namespace declarations are attributes like any other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    content: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Node {
    Element(Element),
    Text(String),
    /// A comment or a processing instruction, as written.
    Markup(String),
}

impl Element {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn parse(text: &str) -> Result<Self, Failure> {
        let unreadable = |cause: &dyn Display| {
            Failure::new(Code::PlatformError, format_args!("cannot read libvirt's XML: {cause}"))
        };
        let mut open: Vec<(Self, Namespace)> = Vec::new();
        for event in ParserConfig::new().ignore_comments(false).create_reader(text.trim_start().as_bytes()) {
            let node = match event.map_err(|error| unreadable(&error))? {
                XmlEvent::StartElement { .. } if open.len() == DEEPEST => {
                    return Err(unreadable(&"it nests too deeply"));
                }
                XmlEvent::StartElement { name, attributes, namespace } => {
                    let mut element = Self::new(&name.borrow().to_repr());
                    element.attributes = declarations(&namespace, open.last().map(|(_, outer)| outer));
                    let named = attributes.into_iter().map(|it| (it.name.borrow().to_repr(), it.value));
                    element.attributes.extend(named);
                    open.push((element, namespace));
                    continue;
                }
                XmlEvent::EndElement { .. } => match open.pop() {
                    Some((root, _)) if open.is_empty() => return Ok(root),
                    Some((element, _)) => Node::Element(element),
                    None => break,
                },
                XmlEvent::Characters(text) | XmlEvent::Whitespace(text) | XmlEvent::CData(text) => {
                    Node::Text(text)
                }
                XmlEvent::Comment(text) => Node::Markup(format!("<!--{text}-->")),
                XmlEvent::ProcessingInstruction { name, data } => {
                    Node::Markup(format!("<?{name} {}?>", data.unwrap_or_default()))
                }
                _ => continue,
            };
            if let Some((parent, _)) = open.last_mut() {
                parent.content.push(node);
            }
        }
        Err(unreadable(&"it is empty"))
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// Whether this element binds a prefix, whichever, to the namespace `uri`.
    pub fn declares(&self, uri: &str) -> bool {
        self.attributes.iter().any(|(name, value)| name.starts_with("xmlns") && value == uri)
    }

    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|node| match node {
            Node::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.content.iter().filter_map(|node| match node {
            Node::Element(element) => Some(element),
            _ => None,
        })
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.content.iter_mut().filter_map(|node| match node {
            Node::Element(element) => Some(element),
            _ => None,
        })
    }

    /// The first element at a path such as `cpu/topology`.
    pub fn find(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children().find(|child| child.name == name))
    }

    /// An attribute, as in `target/@dev`, or else the text of the element at `path`.
    pub fn value(&self, path: &str) -> Option<String> {
        match path.rsplit_once('@') {
            Some(("", name)) => self.attribute(name).map(String::from),
            Some((path, name)) => self.find(path.trim_end_matches('/'))?.attribute(name).map(String::from),
            None => self.find(path).map(Self::text),
        }
    }

    pub fn number<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.value(path)?.trim().parse().ok()
    }

    /// The first element at `path`, which is made if it is missing.
    pub fn entry(&mut self, path: &str) -> &mut Self {
        path.split('/').fold(self, |parent, name| {
            if parent.find(name).is_none() {
                parent.push(Self::new(name));
            }
            parent.children_mut().find(|child| child.name == name).expect("it was found or made")
        })
    }

    /// Sets what [`value`](Self::value) reads.
    pub fn set(&mut self, path: &str, value: impl Display) {
        match path.rsplit_once('@') {
            Some(("", name)) => match self.attributes.iter_mut().find(|(other, _)| other == name) {
                Some((_, old)) => *old = value.to_string(),
                None => self.attributes.push((name.into(), value.to_string())),
            },
            Some((parent, _)) => self.entry(parent.trim_end_matches('/')).set(&path[parent.len()..], value),
            None => self.entry(path).set_text(value),
        }
    }

    pub fn set_text(&mut self, text: impl Display) {
        self.content = vec![Node::Text(text.to_string())];
    }

    /// Removes the attribute, or every element, at `path`.
    pub fn unset(&mut self, path: &str) {
        match (path.split_once('/'), path.strip_prefix('@')) {
            (Some((first, rest)), _) => {
                self.children_mut().filter(|child| child.name == first).for_each(|child| child.unset(rest));
            }
            (None, Some(name)) => self.attributes.retain(|(other, _)| other != name),
            (None, None) => self.remove(|child| child.name == path),
        }
    }

    pub fn remove(&mut self, unwanted: impl Fn(&Self) -> bool) {
        self.content.retain(|node| !matches!(node, Node::Element(element) if unwanted(element)));
    }

    pub fn push(&mut self, child: Self) {
        self.content.push(Node::Element(child));
    }

    #[must_use]
    pub fn with(mut self, path: &str, value: impl Display) -> Self {
        self.set(path, value);
        self
    }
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

/// Whether XML 1.0 can hold `text` at all.
pub(super) fn can_hold(text: &str) -> bool {
    text.chars().all(xml::common::is_xml10_char)
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            // A parser would read a bare tab as a space.
            write!(f, " {name}=\"{}\"", xml::escape::escape_str_attribute(value).replace('\t', "&#9;"))?;
        }
        f.write_char('>')?;
        for node in &self.content {
            match node {
                Node::Element(element) => element.fmt(f)?,
                Node::Text(text) => {
                    f.write_str(&xml::escape::escape_str_pcdata(text).replace('\r', "&#13;"))?
                }
                Node::Markup(markup) => f.write_str(markup)?,
            }
        }
        write!(f, "</{}>", self.name)
    }
}
