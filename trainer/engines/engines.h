#pragma once

#include <string>
#include <vector>

#include "trainer/compile/engine.h"

namespace lockstep::engines {

/// On the CPU: matmul, with a bias and an activation that follow it as oneDNN post-ops.
std::shared_ptr<compile::Engine> make_onednn_engine();

/// On the GPU: one generated kernel for each group of elementwise ops. Needs a build with CUDA.
std::shared_ptr<compile::Engine> make_nvrtc_engine();

/// Loads a library that implements plugin_api.h. Throws an InputError if it does not.
std::shared_ptr<compile::Engine> load_engine_plugin(const std::string& path);

/// The engines with these `names`, each once, in order, from among the built-in ones and the
/// `plugins`. Throws an InputError for a name that is unknown or is for another device.
compile::Engines select_engines(const std::vector<std::string>& names,
                                const std::vector<std::string>& plugins, Device device);

}  // namespace lockstep::engines
