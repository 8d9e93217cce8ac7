#include "lockstep/model.h"

#include <mutex>

#include "base/log.h"
#include "base/text.h"
#include "comm/devices.h"
#include "trainer/infer/generation.h"
#include "trainer/infer/prediction_line.h"
#include "trainer/kernels/parallel.h"
#include "trainer/model/objective.h"

namespace lockstep {
namespace {

/// A device's stream and the thread count belong to the process, so only one call may use them.
class Turn {
 public:
  explicit Turn(const Model::Options& options) {
    if (options.threads < 1)
      throw InputError("threads must be at least 1, not {}", options.threads);
    if (options.on_gpu) {
      static const comm::VisibleGpus visible = comm::find_gpus();
      if (visible.gpus.empty()) throw InputError("there is no GPU: {}", visible.why_none);
      callers_gpu_ = comm::use_gpu(0);
    }
    cpu::set_thread_count(options.threads);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    try {
      if (callers_gpu_ != 0) comm::use_gpu(callers_gpu_);
    } catch (const std::exception& error) {
      log::write(log::Level::kWarning, error.what());
    }
  }

 private:
  static inline std::mutex mutex;
  std::scoped_lock<std::mutex> lock_{mutex};
  int callers_gpu_ = 0;
};

data::Example example_of(const Model::Row& row, const data::Schema& schema) {
  data::Example example;
  for (const std::string& column : schema.columns()) {
    const auto cell = row.find(column);
    if (cell == row.end()) throw InputError("there is no column {}", quote(column));
    example.row.cells.push_back(cell->second);
  }
  schema.interpret(example);
  if (!example.row.problem.empty()) throw InputError("{}", example.row.problem);
  return example;
}

Model::Prediction with_names(job::Prediction made, const job::TrainedModel& model,
                             bool is_word = false) {
  const bool has_label = is_word || (model.task() != config::Task::kRegression &&
                                     model.task() != config::Task::kTagging);
  Model::Prediction named{has_label ? model.name_of(made.choice) : "", made.score,
                          std::move(made.probabilities), made.log_probability, made.value};
  for (const auto& [label, score] : made.top) named.top.push_back({model.name_of(label), score});
  for (const auto& [label, score] : made.labels)
    named.labels.push_back({model.name_of(label), score});
  named.words = std::move(made.words);
  for (job::Prediction& word : made.tags)
    named.tags.push_back(with_names(std::move(word), model, /*is_word=*/true));
  return named;
}

}  // namespace

struct Model::Loaded {
  Loaded(const std::string& path, Options chosen)
      : options(chosen),
        model(job::TrainedModel::load(path, options.on_gpu ? Device::kCuda : Device::kCpu)),
        schema(model.manifest().config(), data::Labels::kIgnored,
               model.manifest().data().vocabulary()),
        rows(model.manifest().config(), schema, model.manifest().data()) {}

  void predict(const std::vector<Row>& given, job::Details details,
               const std::function<void(job::Prediction&)>& take) const {
    const Turn turn(options);
    rows.restart();
    for (size_t added = 0, taken = 0; added < given.size();) {
      try {
        rows.add(example_of(given[added], schema));
      } catch (const InputError& error) {
        throw InputError("rows[{}]: {}", added, error.what());
      }
      if (++added < given.size() && !rows.is_full()) continue;
      for (job::Prediction& made : model.predict(rows, details)) {
        if (!made.is_finite) throw InputError("rows[{}]: {}", taken, job::kNotFinite);
        take(made);
        ++taken;
      }
      rows.clear();
    }
  }

  Options options;
  job::TrainedModel model;
  data::Schema schema;
  /// Kept between calls for its index of the vocabulary. A Turn guards it.
  mutable job::EncodedRows rows;
};

Model::Model(const std::string& path, Options options) {
  const Turn turn(options);
  loaded_ = std::make_shared<Loaded>(path, options);
}

const std::vector<std::string>& Model::columns() const { return loaded_->schema.columns(); }

std::vector<std::string> Model::labels() const {
  const job::TrainedModel& model = loaded_->model;
  const data::Summary& summary = model.manifest().data();
  const int64_t count = model.task() == config::Task::kNextToken
                            ? job::output_width(model.task(), summary)
                            : summary.label_size();
  std::vector<std::string> names;
  for (int32_t choice = 0; choice < count; ++choice) names.push_back(model.name_of(choice));
  return names;
}

std::string Model::positive_label() const { return loaded_->model.positive_label(); }

bool Model::has_decimal_comma() const { return loaded_->schema.settings().decimal_comma(); }

std::vector<Model::Prediction> Model::predict(const std::vector<Row>& rows, bool all_scores,
                                              int32_t top_k) const {
  job::check_details(loaded_->model, {.top_k = top_k}, "");
  std::vector<Prediction> predictions;
  loaded_->predict(rows, {all_scores, top_k}, [&](job::Prediction& made) {
    predictions.push_back(with_names(std::move(made), loaded_->model));
  });
  return predictions;
}

void Model::predict_json(const std::vector<Row>& rows, bool all_scores, const Sink& take,
                         int32_t top_k) const {
  job::check_details(loaded_->model, {.top_k = top_k}, "");
  loaded_->predict(rows, {all_scores, top_k}, [&](const job::Prediction& made) {
    take(job::prediction_json(loaded_->model, made));
  });
}

void Model::generate(std::string_view prompt, const Generation& settings, const Sink& take) const {
  const job::Sampling sampling{settings.temperature, settings.top_k, settings.top_p, settings.seed};
  job::check_generation(settings.max_tokens, sampling, "");
  const Turn turn(loaded_->options);
  job::generate(loaded_->model, prompt, settings.max_tokens, sampling, take);
}

}  // namespace lockstep
