#!/bin/sh
# Makes a changed seed change only what was asked. cloud-init runs this at every boot, before any of its modules.
#
# Each seed has a new instance id, under which cloud-init would do everything as at a first boot. It knows what it
# has done by a file for each module in the instance's `sem` folder. So this copies those from the VM's earlier
# instances, after the chores have removed the ones that are to run again.
etc=/etc run=/var/run
instance=${0%/boothooks/*}
# The ids of one VM's instances differ only in their last part, and a clone's in more.
family=${instance%-*}
state=${instance%/instances/*}/data/vmjobs
has_host_keys=$state/${family##*/}.host-keys

any_exists() { [ -e "$1" ]; }

# A chore that fails is tried again at the next boot.
once() {
  chore=$state/$1
  shift
  [ -e "$chore" ] || { "$@" && : >"$chore"; }
}

rerun() { rm -f "$family"-*/sem/config_"$1"; }

# But for the image's own scripts.
rerun_all() {
  for file in "$family"-*/sem/*; do
    case ${file##*/} in
      consume_data | config_scripts_per_instance) ;;
      *) rm -f "$file" || return ;;
    esac
  done
}

catch_up() { [ -d "${instance%/*}/$1" ] || rerun_all; }

adopt() {
  if any_exists "${instance%/*}"/*/sem/config_scripts_per_instance; then : >"$instance/sem/config_scripts_per_instance"; fi
  : >"$has_host_keys"
}

# The journal is kept in a folder of that name, and journald reads it only as it starts.
set_machine_id() {
  if [ ! -s "$etc/machine-id" ] || grep -qxF "$1" "$etc/machine-id"; then return 0; fi
  echo "$1" >"$etc/machine-id" || return
  if [ -d "$run/systemd/system" ]; then systemctl --no-block try-restart systemd-journald; fi
}

# The files in which sshd may look for keys, of every account.
key_files() {
  cat "$etc"/ssh/sshd_config "$etc"/ssh/sshd_config.d/*.conf 2>/dev/null | awk '
    BEGIN { patterns[".ssh/authorized_keys"]; patterns[".ssh/authorized_keys2"] }
    FILENAME !~ /passwd$/ {
      gsub(/["=]/, " ")
      if (tolower($1) == "authorizedkeysfile") for (i = 2; i <= NF; i++) patterns[$i]
      next
    }
    {
      split($0, account, ":")
      for (pattern in patterns) {
        path = pattern
        gsub(/%h/, account[6], path); gsub(/%u/, account[1], path); gsub(/%U/, account[3], path)
        print (path ~ /^\// ? path : account[6] "/" path)
      }
    }' - "$etc/passwd"
}

# In place, so that each file keeps its owner, mode and security label.
remove_key() {
  key_files | while IFS= read -r file; do
    if [ -f "$file" ] && grep -qF "$1" "$file"; then
      kept=$(awk -v key="$1" '{ for (i = 1; i <= NF; i++) if ($i == key || $i == key "\r") next } 1' "$file") &&
        printf '%s\n' "$kept" >"$file" || exit
    fi
  done
}

# With no name, of the image's default user.
lock_password() {
  name=${1:-$(cat "$etc"/cloud/cloud.cfg "$etc"/cloud/cloud.cfg.d/*.cfg 2>/dev/null | tr -d "\"'" | awk '
    $1 == "default_user:" { inside = 1 }
    inside && $1 == "name:" { name = $2; inside = 0 }
    END { print name }')}
  if cut -d: -f1 "$etc/passwd" | grep -qxF -e "$name"; then passwd -l "$name"; fi
}

mkdir -p "$state" "$instance/sem"
# The module that adds users' keys also replaces the host's, which is right only the first time.
if any_exists "$family"-*/sem/config_ssh; then : >"$has_host_keys"; fi
# `runcmd` only leaves a script in its own instance's folder, which a boot that was cut short has not run.
any_exists "$family"-*/sem/config_scripts_user || rerun runcmd

# CHORES

if [ -e "$has_host_keys" ]; then printf '\nssh_deletekeys: false\n' >>"$run/cloud-init/cloud.cfg"; fi
for file in "$family"-*/sem/*; do
  if [ -f "$file" ] && [ ! -e "$instance/sem/${file##*/}" ]; then cp "$file" "$instance/sem/"; fi
done
