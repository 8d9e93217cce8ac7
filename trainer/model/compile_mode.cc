#include "trainer/model/compile_mode.h"

#include "base/file_system.h"
#include "base/text.h"
#include "trainer/engines/engines.h"

namespace lockstep::job {

namespace {

compile::Options compile_options(const config::GraphOptions& flags, Device device,
                                 bool writes_dumps) {
  try {
    compile::make_pipeline(flags.disabled_passes, {});
  } catch (const InputError& error) {
    throw InputError("--disable_passes: {}", error.what());
  }
  try {
    if (writes_dumps && !flags.dump_directory.empty()) {
      FileSystem& files = local_file_system();
      const std::string probe = join_path(flags.dump_directory, ".writable");
      files.make_directories(flags.dump_directory);
      files.write_synced(probe, "");
      files.remove(probe);
    }
  } catch (const RuntimeError& error) {
    throw InputError("--dump_graph: {}", error.what());
  }
  return {.disabled_passes = flags.disabled_passes,
          .engines = engines::select_engines(flags.engines, flags.engine_plugins, device),
          .strict = flags.strict,
          .dump_directory = writes_dumps ? flags.dump_directory : ""};
}

}  // namespace

CompileMode CompileMode::of(Group& group, const config::Invocation& invocation, Device device) {
  CompileMode compile_mode;
  group.together([&] {
    if (invocation.config.job.train().mode() != config::Train::STATIC) return;
    compile_mode =
        CompileMode(compile_options(invocation.options.graph, device, group.is_leader()));
  });
  return compile_mode;
}

compile::Function CompileMode::for_training(const std::string& name,
                                            compile::Function function) const {
  if (!static_options_) return function;
  const auto compiled =
      std::make_shared<compile::CompiledFunction>(name, std::move(function), *static_options_);
  return [compiled](const Tensors& inputs) { return (*compiled)(inputs); };
}

std::string CompileMode::describe_fusions() const {
  std::vector<std::string> names;
  if (static_options_) {
    for (const compile::Pass& pass :
         compile::make_pipeline(static_options_->disabled_passes, static_options_->engines)) {
      if (pass.name.starts_with("fuse_") || pass.name.starts_with("engine_"))
        names.push_back(pass.name);
    }
  }
  return names.empty() ? "none" : join(names, " ");
}

compile::Function CompileMode::for_evaluation(const std::string& name,
                                              compile::Function function) const {
  CompileMode plain = *this;
  if (plain.static_options_) plain.static_options_->engines.clear();
  return plain.for_training(name, std::move(function));
}

}  // namespace lockstep::job
