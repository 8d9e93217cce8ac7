#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "checkpoint/reader.h"
#include "trainer/data/tags.h"
#include "trainer/infer/input_rows.h"
#include "trainer/infer/predictor.h"

namespace lockstep::job {

/// A trained model, from its directory alone.
class TrainedModel {
 public:
  /// `path` is a model directory, a run directory that has one, or the Hugging Face folder of a
  /// language model. If a model of ours is replaced meanwhile, this is the old one or the new one,
  /// whole.
  static TrainedModel load(const std::string& path, Device device);

  const checkpoint::Manifest& manifest() const { return manifest_; }
  /// The step of training that gave the weights.
  int64_t step() const { return manifest().metrics_step(); }
  config::Task task() const { return config::task_of(manifest().config()); }
  /// As it was traced, before any pass. It shares its weights with the predictor.
  const compile::Program& program() const { return program_; }
  const Predictor& predictor() const { return predictor_; }

  /// Takes any `data.next_token.window=N` out of `overrides`, and cuts texts into such windows from
  /// now on. Throws an InputError unless the model sees windows by themselves, and so long a one.
  void take_window(std::vector<std::string>& overrides);

  /// For MULTI_LABEL.
  const Thresholds& thresholds() const { return thresholds_; }
  /// In tagging, one for each label, if they mark entities.
  const std::vector<data::Tag>& entity_tags() const { return entity_tags_; }

  /// One for each row.
  std::vector<Prediction> predict(const EncodedRows& rows, Details details) const;
  /// The label, or a language model's token, that a prediction's number stands for.
  std::string name_of(int32_t choice) const;
  /// For a binary loss, the label whose probability a score is. Otherwise empty.
  std::string positive_label() const;

 private:
  TrainedModel(const std::string& path, checkpoint::Manifest manifest, compile::Program program,
               Device device);

  checkpoint::Manifest manifest_;
  compile::Program program_;
  Predictor predictor_;
  Thresholds thresholds_;
  std::vector<data::Tag> entity_tags_;
  /// Of a language model. They are made when first needed, since that parses its tokenizer.
  struct TokenNames {
    std::once_flag once;
    std::vector<std::string> names;
  };
  std::shared_ptr<TokenNames> token_names_ = std::make_shared<TokenNames>();
};

}  // namespace lockstep::job
