#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "trainer/compile/program.h"

namespace lockstep::compile {

/// The program as a SavedGraph, which names no device. `key_of` gives the key under which a state
/// tensor is stored elsewhere. Under the persistability rule, it is never asked about a tensor that
/// is not persistable, and nothing of such a tensor is written but its shape.
std::string save_graph(const Program& program,
                       const std::function<std::string(const Tensor&)>& key_of);

/// `fetch` gives the state tensor with this key and spec. Throws an InputError if the bytes are not
/// a graph of built-in ops.
Program load_graph(std::string_view bytes, Device device,
                   const std::function<Tensor(const std::string& key, const Spec&)>& fetch);

}  // namespace lockstep::compile
