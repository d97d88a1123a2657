//! The arguments that an administrator has a platform pass to QEMU, which are in no other part of a VM's settings.

/// Backends of a character device that have no end on the host, or get a new one at each start.
const PRIVATE_BACKENDS: [&str; 9] =
    ["none", "null", "pty", "vc", "ringbuf", "msmouse", "spicevmc", "spiceport", "qemu-vdagent"];

/// The first option that names a socket, port, file or device of the host, which two guests cannot share.
pub fn exclusive_option<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let is_exclusive = |(option, value): &(&str, &str)| {
        let parts = || value.split(',');
        let has =
            |names: &[&str]| parts().filter_map(|it| it.split_once('=')).any(|it| names.contains(&it.0));
        let backend = value.split([',', ':']).next().unwrap_or_default();
        match option.trim_start_matches('-') {
            "vnc" | "spice" | "qmp" | "qmp-pretty" | "gdb" | "s" | "pidfile" | "incoming" => {
                backend != "none"
            }
            "chardev" | "serial" | "parallel" | "monitor" => {
                backend != "chardev" && !PRIVATE_BACKENDS.contains(&backend)
            }
            "netdev" | "nic" | "net" => {
                has(&["hostfwd", "ifname", "listen", "localaddr", "path", "addr.path", "addr.port"])
            }
            "object" => has(&["evdev"]) || (has(&["mem-path"]) && !value.contains("=/dev/hugepages")),
            "device" => has(&["guest-cid", "host", "sysfsdev", "hostaddr", "hostport", "vendorid"]),
            "drive" | "blockdev" => {
                let is_only_read =
                    parts().any(|it| ["readonly=on", "read-only=on", "media=cdrom"].contains(&it));
                has(&["file", "filename", "file.filename"]) && !is_only_read
            }
            _ => false,
        }
    };
    options(words).into_iter().find(is_exclusive).map(|(option, _)| option)
}

/// Whether they may have the guest boot from something that its boot order does not name.
pub fn may_choose_boot<'a>(words: impl IntoIterator<Item = &'a str>) -> bool {
    let chooses = |(option, value): &(&str, &str)| {
        option.trim_start_matches('-') == "kernel" || value.contains("bootindex")
    };
    options(words).iter().any(chooses)
}

/// Each option, with the word after it.
fn options<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<(&'a str, &'a str)> {
    let words: Vec<_> = words.into_iter().map(|word| word.trim_matches(['\'', '"'])).chain([""]).collect();
    words.windows(2).filter(|pair| pair[0].starts_with('-')).map(|pair| (pair[0], pair[1])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_exclusive_only_if_it_names_one_thing_on_the_host() {
        for (arguments, expected) in [
            ("-cpu host,+aes -device usb-tablet,bus=ehci.0,port=1 -serial pty", None),
            ("-fw_cfg name=opt/com.coreos/config,file=/etc/a.ign -drive file=/a.iso,media=cdrom", None),
            ("-chardev spicevmc,id=a,name=vdagent -serial chardev:a -netdev user,id=n", None),
            ("-cpu host -vnc 0.0.0.0:77", Some("-vnc")),
            ("-chardev 'socket,id=a,path=/run/a.sock,server=on'", Some("-chardev")),
            ("--serial tcp:127.0.0.1:4555,server", Some("--serial")),
            ("-netdev user,id=n,hostfwd=tcp::2222-:22", Some("-netdev")),
            ("-object memory-backend-file,id=m,share=on,mem-path=/dev/shm/a", Some("-object")),
            ("-device vhost-vsock-pci,guest-cid=3", Some("-device")),
            ("-drive file=/srv/data.img,if=virtio", Some("-drive")),
            ("-s", Some("-s")),
        ] {
            assert_eq!(exclusive_option(arguments.split(' ')), expected, "{arguments}");
        }
    }
}
