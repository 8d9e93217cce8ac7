// Loads a model that reads one column, and prints a label and a score for each text.
//
//   classify runs/a/model "a small songbird" "to walk slowly"

#include <lockstep/model.h>

#include <iostream>

#include "../custom_model/swish.h"

int main(int argc, char** argv) try {
  if (argc < 3) throw lockstep::InputError("usage: classify MODEL TEXT...");
  lockstep::register_op<example::Swish>();  // Only for models that use it.
  const lockstep::Model model(argv[1]);

  std::vector<lockstep::Model::Row> rows;
  for (int i = 2; i < argc; ++i) rows.push_back({{model.columns().front(), {argv[i]}}});
  for (const lockstep::Model::Prediction& prediction : model.predict(rows)) {
    std::cout << prediction.label << '\t' << prediction.score;
    if (!model.positive_label().empty()) std::cout << " for " << model.positive_label();
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
