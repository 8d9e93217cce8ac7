#include "launcher/mpirun.h"

#include <fmt/core.h>

#include "base/process.h"

namespace lockstep::launcher {

Command mpirun_command(int ranks, const std::vector<std::string>& program,
                       const std::string& scratch) {
  // By default mpirun would pin each of two ranks to one core, threads and all.
  Command command{.words = {"mpirun", "--quiet", "--oversubscribe", "--bind-to", "none", "-np",
                            std::to_string(ranks)}};
  command.words.insert(command.words.end(), program.begin(), program.end());

  // Settings go in the environment, where the user's own win and other versions ignore them.
  const std::vector<std::pair<const char*, std::string>> settings = {
      {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
      {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
      // One host needs no ssh and no network. Probing for fabrics takes seconds.
      {"OMPI_MCA_plm", "isolated"},
      {"OMPI_MCA_pml", "ob1"},
      {"OMPI_MCA_btl", "self,vader"},
      {"OMPI_MCA_oob_tcp_if_include", "lo"},
      {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},  // Containers often forbid it.
      {"HWLOC_COMPONENTS", "-opencl,-gl,-cuda,-nvml"},
      // When one rank fails the others have nothing to save, so they may be killed at once.
      {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
      {"OMPI_MCA_orte_tmpdir_base", scratch},
      {"OMPI_MCA_btl_vader_backing_directory", scratch},
  };
  for (const auto& [name, value] : settings) {
    if (!environment(name)) command.variables.push_back(fmt::format("{}={}", name, value));
  }
  return command;
}

}  // namespace lockstep::launcher
