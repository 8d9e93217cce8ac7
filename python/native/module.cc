// lockstep._native: lockstep::Model for Python. lockstep/_model.py is what users see.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "lockstep/model.h"

namespace nb = nanobind;

namespace lockstep {
namespace {

/// What this thread's calls have logged. A notebook would not show the process's stderr.
thread_local std::vector<std::string> messages;

/// Collects a call's output while the GIL is released, and ends the call on Ctrl-C.
class Output {
 public:
  Model::Sink sink() {
    return [this](std::string_view piece) {
      constexpr Seconds kInterval{0.05};
      pieces_.emplace_back(piece);
      if (since_check_.elapsed() < kInterval) return;
      const nb::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      since_check_ = {};
    };
  }
  std::vector<std::string> take() { return std::move(pieces_); }

 private:
  std::vector<std::string> pieces_;
  Stopwatch since_check_;
};

void raise_as_python_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object made =
        nb::module_::import_("lockstep._errors")
            .attr("error_of")(static_cast<int>(error.code()), nb::bytes(error.what()));
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

void define(nb::module_& module) {
  log::redirect_console([](std::string text) { messages.push_back(std::move(text)); });
  nb::register_exception_translator(raise_as_python_error);
  module.def("take_messages", [] { return std::exchange(messages, {}); });

  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<Model>(module, "Model")
      .def(
          "__init__",
          [](Model* self, const std::string& path, bool on_gpu, int threads) {
            new (self) Model(path, {on_gpu, threads});
          },
          without_gil)
      .def("columns", &Model::columns)
      .def("labels", &Model::labels, without_gil)
      .def("has_decimal_comma", &Model::has_decimal_comma)
      .def(
          "predict",
          [](const Model& model, const std::vector<Model::Row>& rows, bool all_scores,
             int32_t top_k) {
            Output lines;
            model.predict_json(rows, all_scores, lines.sink(), top_k);
            return lines.take();
          },
          without_gil)
      .def(
          "generate",
          [](const Model& model, const std::string& prompt, int32_t max_tokens, double temperature,
             int32_t top_k, double top_p, uint64_t seed) {
            Output pieces;
            model.generate(prompt, {max_tokens, temperature, top_k, top_p, seed}, pieces.sink());
            return pieces.take();
          },
          without_gil);
}

}  // namespace
}  // namespace lockstep

NB_MODULE(_native, module) { lockstep::define(module); }  // NOLINT: the expansion is nanobind's.
