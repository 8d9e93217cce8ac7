#include "trainer/engines/engines.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep::engines {

compile::Engines select_engines(const std::vector<std::string>& names,
                                const std::vector<std::string>& plugins, Device device) {
  compile::Engines known = {make_onednn_engine()};
  if constexpr (kBuiltWithCuda) known.push_back(make_nvrtc_engine());
  for (const std::string& path : plugins) {
    const auto plugin = load_engine_plugin(path);
    if (std::ranges::count(known, plugin->name(), &compile::Engine::name) != 0) {
      throw InputError("{}: there is already an engine named {}", path, quote(plugin->name()));
    }
    if (std::ranges::count(names, plugin->name()) == 0) {
      throw InputError("--engine_plugin={0} would not be used; add --enable_custom_engine={1}",
                       path, plugin->name());
    }
    known.push_back(plugin);
  }

  compile::Engines selected;
  for (const std::string& name : names) {
    const auto engine = std::ranges::find(known, name, &compile::Engine::name);
    if (engine == known.end()) {
      std::vector<std::string> known_names;
      for (const auto& other : known) known_names.push_back(other->name());
      throw InputError("there is no engine {}; the known ones are {}", quote(name),
                       join(known_names));
    }
    if ((*engine)->device() != device) {
      throw InputError("the engine {} needs --device {}, and this run is on {}", name,
                       to_string((*engine)->device()), to_string(device));
    }
    if (std::ranges::count(selected, *engine) == 0) selected.push_back(*engine);
  }
  return selected;
}

}  // namespace lockstep::engines
