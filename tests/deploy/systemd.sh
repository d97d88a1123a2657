#!/usr/bin/env bash
# The systemd unit.
source tests/deploy/harness.sh
needs systemd-analyze vmjobs-worker

UNIT=$WORK/vmjobs-worker.service
sed "s|/usr/local/bin|$PROGRAMS|" deploy/systemd/vmjobs-worker.service >"$UNIT"

systemd_verifies_it_without_a_warning() {
  systemd-analyze verify "$UNIT" >"$WORK/warnings" 2>&1
  # A misspelt setting is only a warning. Those about the machine's own units are not ours.
  same "$(grep vmjobs "$WORK/warnings")" ""
}

its_exposure_is_at_most_1_point_5_of_10() { systemd-analyze security --offline=true --threshold=15 "$UNIT"; }

check systemd_verifies_it_without_a_warning
check its_exposure_is_at_most_1_point_5_of_10
