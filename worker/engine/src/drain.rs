//! Where the VMs of a node would go. Nothing here does I/O.

use std::cmp::Reverse;

use crate::{Guest, Node, Overcommit, Reservation};

/// One guest of a node that is to be emptied.
#[derive(Debug, PartialEq, Eq)]
pub struct Move {
    /// Its id.
    pub id: String,
    /// Its new node, or why it has none.
    pub to: Result<String, String>,
}

/// Gives each guest of `node`, the largest first, the one of `others` that has the most free memory left and holds it.
///
/// A guest that runs needs all its memory free there, since it arrives with that in use.
pub fn plan_drain(node: &Node, mut others: Vec<Node>, overcommit: Option<Overcommit>) -> Vec<Move> {
    let mut guests: Vec<_> = node.guests.iter().collect();
    guests.sort_by_key(|(_, guest)| (!guest.is_up, Reverse(guest.memory)));
    let place = |(id, guest): (&String, &Guest)| {
        let disks = node
            .storages
            .iter()
            .filter_map(|(name, storage)| Some((name.clone(), *storage.allocated.get(id)?)));
        let mut wanted = Reservation {
            vm: id.clone(),
            node: String::new(),
            memory: guest.memory,
            cpus: guest.cpus,
            disks: disks.collect(),
        };
        others
            .sort_by_key(|other| (Reverse(other.free_memory), other.allocated_memory(), other.name.clone()));
        let lacks: Vec<_> = others.iter().map(|other| lack(other, guest, &wanted, overcommit)).collect();
        let to = match lacks.iter().position(Option::is_none) {
            _ if guest.is_container => Err("it is a container, which vmjobs does not move".into()),
            Some(best) => {
                wanted.node.clone_from(&others[best].name);
                others.iter_mut().for_each(|other| other.book(&wanted));
                others[best].free_memory =
                    others[best].free_memory.map(|free| free.saturating_sub(guest.memory));
                Ok(wanted.node)
            }
            None => Err(match others.first().zip(lacks.into_iter().flatten().next()) {
                Some((roomiest, lack)) => format!("it fits nowhere; {} {lack}", roomiest.name),
                None => "no other node is online and not cordoned".into(),
            }),
        };
        Move { id: id.clone(), to }
    };
    guests.into_iter().map(place).collect()
}

fn lack(node: &Node, guest: &Guest, wanted: &Reservation, overcommit: Option<Overcommit>) -> Option<String> {
    let room = if guest.is_up { node.free_memory } else { node.memory };
    if let Some(storage) = wanted.disks.keys().find(|name| !node.storages.contains_key(*name)) {
        Some(format!("has no storage {storage}"))
    } else if let Some(room) = room.filter(|room| *room < guest.memory) {
        Some(format!("has {}MiB of memory to give, and it needs {}MiB", room >> 20, guest.memory >> 20))
    } else {
        node.lack(wanted, overcommit?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, free: u64, guests: &[(&str, u64, bool)]) -> Node {
        let guest = |(id, memory, is_up): &(&str, u64, bool)| {
            (id.to_string(), Guest { memory: memory << 30, cpus: 1, is_up: *is_up, ..Guest::default() })
        };
        let guests = guests.iter().map(guest).collect();
        Node {
            name: name.into(),
            online: true,
            memory: Some(16 << 30),
            free_memory: Some(free << 30),
            cpus: Some(8),
            guests,
            ..Node::default()
        }
    }

    fn places(overcommit: Option<Overcommit>) -> Vec<String> {
        let full = node(
            "a",
            0,
            &[
                ("small", 2, true),
                ("large", 8, true),
                ("middle", 6, true),
                ("off", 9, false),
                ("last", 2, true),
            ],
        );
        let moves =
            plan_drain(&full, vec![node("b", 7, &[("other", 9, true)]), node("c", 10, &[])], overcommit);
        moves.into_iter().map(|it| format!("{} {}", it.id, it.to.unwrap_or("stays".into()))).collect()
    }

    #[test]
    fn each_guest_counts_against_the_next_and_one_that_is_off_needs_no_free_memory() {
        assert_eq!(places(None), ["large c", "middle b", "last c", "small stays", "off b"]);
    }

    #[test]
    fn with_an_overcommit_what_is_allocated_counts_too() {
        assert_eq!(
            places(Some(Overcommit::default())),
            ["large c", "middle b", "last c", "small stays", "off stays"]
        );
    }
}
