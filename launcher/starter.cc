#include "launcher/starter.h"

#include <algorithm>

#include "launcher/loopback.h"
#include "launcher/mpirun.h"
#include "launcher/srun.h"

namespace lockstep::launcher {
namespace {

Command bare_command(const Site& site, const StartRequest& request) {
  if (site.starter == Starter::kSrun) return srun_command(site, request);
  if (site.starter == Starter::kLocalMpirun) {
    Command command = mpirun_command(total_slots(site.placement), request.program, site.scratch);
    // A shutdown signals mpirun too, and it would end the ranks before they have saved. It needs no
    // signal: the launcher kills it when they have ended. Over ssh, its daemons get their own.
    command.blocks_stop_signals = true;
    // When it loses a keeper it must spare the others until the launcher can tell which it was. It
    // sleeps twice this long before it exits, even if no keeper is left or ever reached us.
    const std::string wait = "OMPI_MCA_odls_base_sigkill_timeout=";
    std::ranges::replace(command.variables, wait + "0", wait + "2");
    confine_to_loopback(command);
    return command;
  }
  return mpirun_command(site.placement, request.program,
                        request.variable.substr(0, request.variable.find('=')));
}

}  // namespace

Command start_command(const Site& site, const StartRequest& request) {
  Command command = bare_command(site, request);
  if (!request.variable.empty()) command.variables.push_back(request.variable);
  // No setting moves mpirun's own files alone, and this also moves those of ranks on this host.
  if (site.is_trial && site.starter == Starter::kMpirunOverSsh) {
    command.variables.push_back("TMPDIR=" + site.scratch);
  }
  // Keepers end their ranks by themselves, and a frozen or hung starter would outlast SIGTERM.
  command.orphan_signal = SIGKILL;
  return command;
}

}  // namespace lockstep::launcher
