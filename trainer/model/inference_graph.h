#pragma once

#include <string>

#include "checkpoint/reader.h"
#include "trainer/compile/program.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

/// The model in evaluation mode, from inputs like these to its outputs. Throws an InputError if it
/// cannot be traced.
compile::Program trace_inference_graph(nn::Layer& model, const Tensors& inputs);

/// Throws an InputError unless this program could load what `save_inference_graph` gives.
void check_can_be_saved(nn::Layer& model, const Tensors& inputs);

/// The model in evaluation mode, from inputs like these to its outputs, as the files to store
/// beside its weights. There are none if it cannot be traced. The graph is as it was traced, with
/// nothing fused, so it is the same from either mode and for any device.
checkpoint::Attachments save_inference_graph(nn::Layer& model, const Tensors& inputs);

/// That graph, bound to the weights of a model directory. Tables that do not fit in `table_room`
/// bytes together stay in their file.
compile::Program load_inference_graph(const checkpoint::Reader& stored, Device device,
                                      size_t table_room = SIZE_MAX);

}  // namespace lockstep::job
