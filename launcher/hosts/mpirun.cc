#include "launcher/hosts/mpirun.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/local_files.h"
#include "base/process.h"

namespace lockstep::launcher {
namespace {

/// Settings go in the environment, where the user's own win and other versions ignore them.
struct Setting {
  const char* name = nullptr;
  std::string value;
  /// Open MPI 5 leaves starting processes to PRRTE, which may not see the older name.
  const char* prrte_name = nullptr;
};

Command bare_mpirun(std::vector<Setting> settings) {
  // By default mpirun would pin each of two ranks to one core, threads and all.
  Command command{.words = {"mpirun", "--oversubscribe", "--bind-to", "none"}};
  settings.insert(settings.end(),
                  {{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                   {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                   {"OMPI_MCA_ras", "^slurm", "PRTE_MCA_ras"},  // The hosts are ours to choose.
                   {"PRTE_MCA_plm", "ssh"},  // It needs no ssh for this host alone.
                   {"OMPI_MCA_pml", "ob1"},  // Probing for fabrics takes seconds.
                   // Containers forbid one process to read another's memory.
                   {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
                   {"OMPI_MCA_smsc", "^cma"},
                   {"HWLOC_COMPONENTS", "-opencl,-gl,-cuda,-nvml"},
                   // When one rank fails the others have nothing to save, so they may go at once.
                   {"OMPI_MCA_odls_base_sigkill_timeout", "0"}});
  for (const Setting& setting : settings) {
    const std::string value = environment(setting.name).value_or(setting.value);
    for (const char* name : {setting.name, setting.prrte_name}) {
      if (name == nullptr || environment(name)) continue;
      command.variables.push_back(fmt::format("{}={}", name, value));
    }
  }
  return command;
}

constexpr const char* kPreload = "LD_PRELOAD";
constexpr const char* kUsersPreload = "LOCKSTEP_LD_PRELOAD";
constexpr const char* kConfinedPort = "LOCKSTEP_LOOPBACK_PORT";

constexpr unsigned char kLoopbackLibrary[] = {
#include "launcher/loopback_bind.inc"
};

/// In memory, since TMPDIR may forbid code, or have a name that LD_PRELOAD cannot hold.
FileDescriptor unpack_library() {
  FileDescriptor file(::memfd_create("lockstep-loopback", MFD_CLOEXEC));
  if (!file || ::write(file.get(), kLoopbackLibrary, sizeof(kLoopbackLibrary)) !=
                   std::ssize(kLoopbackLibrary)) {
    throw RuntimeError("cannot keep the job off the network: {}", describe_errno(errno));
  }
  return file;
}

}  // namespace

Mpirun find_mpirun(Seconds patience) {
  const std::string path = find_program("mpirun");
  const std::vector<std::string> lines = output_lines({path, "--version"}, patience);
  if (lines.empty()) throw RuntimeError("`{} --version` printed nothing", path);
  for (const std::string_view brand : {"(Open MPI) ", "(OpenRTE) "}) {
    const size_t at = lines[0].find(brand);
    if (at != std::string::npos) return {path, "Open MPI " + lines[0].substr(at + brand.size())};
  }
  return {path, lines[0]};
}

Command mpirun_command(int ranks, const std::vector<std::string>& program,
                       const std::string& scratch) {
  // One host needs no ssh and no network.
  Command command =
      bare_mpirun({{"OMPI_MCA_plm", "isolated"},
                   {"OMPI_MCA_btl", "self,vader"},
                   {"OMPI_MCA_oob_tcp_if_include", "lo"},
                   // PRRTE refuses to be held to the loopback interface.
                   {"PRTE_MCA_oob_tcp_if_include", ""},
                   {"OMPI_MCA_orte_tmpdir_base", scratch, "PRTE_MCA_prte_tmpdir_base"},
                   {"OMPI_MCA_btl_vader_backing_directory", scratch}});
  command.words.insert(command.words.end(), {"-np", std::to_string(ranks)});
  command.words.insert(command.words.end(), program.begin(), program.end());
  return command;
}

Command mpirun_command(const Hosts& placement, const std::vector<std::string>& program,
                       const std::string& exported) {
  Command command = bare_mpirun({
      {"OMPI_MCA_plm", "rsh"},
      // ssh must neither ask for a password nor outlive a lost host.
      {"OMPI_MCA_plm_rsh_agent",
       "ssh -x -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=60",
       "PRTE_MCA_plm_ssh_agent"},
      // Only this host needs keys to the others.
      {"OMPI_MCA_plm_rsh_no_tree_spawn", "1", "PRTE_MCA_plm_ssh_no_tree_spawn"},
      {"OMPI_MCA_routed", "direct"},
      {"PRTE_MCA_rml_base_radix", std::to_string(std::max<size_t>(placement.size(), 64))},
      {"OMPI_MCA_orte_keep_fqdn_hostnames", "1", "PRTE_MCA_prte_keep_fqdn_hostnames"},
      {"OMPI_MCA_btl", placement.size() > 1 ? "self,vader,tcp" : "self,vader"},
  });
  std::vector<std::string>& words = command.words;
  for (const Host& host : placement) {
    if (&host != &placement.front()) words.emplace_back(":");
    words.insert(words.end(), {"-np", std::to_string(host.slots), "--host",
                               fmt::format("{}:{}", host.name, host.slots)});
    if (!exported.empty()) words.insert(words.end(), {"-x", exported});
    words.insert(words.end(), program.begin(), program.end());
  }
  return command;
}

void confine_to_loopback(Command& command, std::optional<int> port) {
  static const FileDescriptor library = unpack_library();
  const std::string users = environment(kPreload).value_or("");
  command.variables.push_back(fmt::format("{}={}", kConfinedPort, port.value_or(0)));
  command.variables.push_back(fmt::format("{}={}", kUsersPreload, users));
  command.variables.push_back(fmt::format("{}={} {}/fd/{}", kPreload, users,
                                          std::filesystem::canonical("/proc/self").string(),
                                          library.get()));
}

void lift_confinement() {
  const std::optional<std::string> users = environment(kUsersPreload);
  if (!users) return;
  for (const char* name : {kPreload, kUsersPreload, kConfinedPort}) ::unsetenv(name);
  if (!users->empty()) set_default_environment(kPreload, *users);
}

}  // namespace lockstep::launcher
