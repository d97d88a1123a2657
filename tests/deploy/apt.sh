#!/usr/bin/env bash
# `deploy/servers apt`, with its paths moved into a folder and stand-ins for apt, dpkg and systemd.
source tests/deploy/harness.sh
needs flock

export MACHINE=$WORK/machine
mkdir -p "$MACHINE"/{bin,run,usr/sbin,units,etc/systemd/system/multi-user.target.wants}
sed -E "s#(/etc/systemd/|/usr/sbin/|/run/)#$MACHINE\1#g" deploy/servers >"$WORK/servers"

stand_in() {
  { echo '#!/usr/bin/env bash'; cat; } >"$MACHINE/bin/$1"
  chmod +x "$MACHINE/bin/$1"
}

stand_in id <<<'echo 0'
stand_in systemctl <<'PROGRAM'
echo "$*" >>"$MACHINE/systemctl.log"
PROGRAM
stand_in dpkg-query <<'PROGRAM'
printf '/lib/systemd/system/%s.service\n' "${@:2}"
PROGRAM
stand_in apt-get <<'PROGRAM'
case $* in
  update*) ;;
  *--simulate*) printf '%s\n' 'Inst wanted (2 Debian)' 'Inst needed (2 Debian)' 'Inst upgraded [1] (2 Debian)' ;;
  *)
    [ -x "$MACHINE/usr/sbin/policy-rc.d" ] || exit 1
    for name in wanted needed upgraded foreign; do
      touch "$MACHINE/units/$name.service"
      ln -s "$MACHINE/units/$name.service" "$MACHINE/etc/systemd/system/multi-user.target.wants/"
    done
    ;;
esac
PROGRAM

it_disables_only_the_units_of_packages_that_it_added() {
  PATH=$MACHINE/bin:$PATH bash "$WORK/servers" apt wanted
  same "$(xargs <"$MACHINE/systemctl.log")" 'disable needed.service disable wanted.service'
  same "$(ls "$MACHINE/usr/sbin")" ''
}

check it_disables_only_the_units_of_packages_that_it_added
