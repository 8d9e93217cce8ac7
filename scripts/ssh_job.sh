#!/usr/bin/env bash
# Runs the trainer on several hosts with nothing but mpirun and ssh, and starts it again after a
# failure. Unlike `launcher --hostfile`, it notices a hang only by --collective_timeout, and needs
# every host. The trainer is $TRAINER or else found in PATH.
#
#   scripts/ssh_job.sh HOSTFILE --config job.pbtxt --run_dir /shared/runs/a
#
# The trainer's stop signals make the job save and stop, and a repeated Ctrl-C ends it unsaved. It
# restarts MAX_RESTARTS times in all, by default 3.
set -uo pipefail
set -m # mpirun gets a process group of its own: a terminal's Ctrl-C would make it kill the ranks.

if (($# == 0)); then
  echo "usage: $0 HOSTFILE [arguments of the trainer]" >&2
  exit 2
fi
hostfile=$1
shift
if ! trainer=$(command -v "${TRAINER:-trainer}"); then
  echo "error: cannot find ${TRAINER:-trainer}; set TRAINER" >&2
  exit 2
fi
for word in "$@"; do
  [[ $word == : ]] || continue
  echo 'error: mpirun would take the argument ":" for the start of another program' >&2
  exit 2
done

mpirun='' stopping='' interrupted_at=''
# SIGUSR1 is the one stop signal that mpirun passes on without killing the ranks.
pass_on() {
  stopping=yes
  [[ -z $mpirun ]] || kill "-$1" "$mpirun" 2>/dev/null
}
interrupt() {
  if [[ -z $interrupted_at ]]; then
    interrupted_at=$SECONDS
    pass_on USR1
    echo "got SIGINT; saving and stopping. Ctrl-C again ends the job at once, unsaved" >&2
  elif ((SECONDS > interrupted_at + 1)); then # Sooner, it may be a wrapper's copy of the first.
    pass_on TERM
  fi
}
trap 'pass_on USR1' TERM HUP USR1 USR2
trap interrupt INT
trap : PIPE # A message that nobody reads must not end the job.

for ((restarts = 0; ; ++restarts)); do
  mpirun --hostfile "$hostfile" --bind-to none -x PATH ${LD_LIBRARY_PATH:+-x LD_LIBRARY_PATH} \
    "$(realpath -s "$trainer")" "$@" </dev/null &
  mpirun=$!
  while kill -0 "$mpirun" 2>/dev/null; do wait "$mpirun"; done
  wait "$mpirun"
  code=$?
  mpirun=''
  case $code in 0 | 2 | 3 | 75) exit "$code" ;; esac
  if [[ -n $stopping ]] || ((restarts >= ${MAX_RESTARTS:-3})); then exit 1; fi
  echo "mpirun exited with code $code; restarting" >&2
  for ((left = 2 ** restarts; left > 0; --left)); do [[ -n $stopping ]] || sleep 1; done
  [[ -z $stopping ]] || exit 1
done
