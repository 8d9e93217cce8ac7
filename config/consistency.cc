#include "config/consistency.h"

#include <algorithm>

#include "base/local_path.h"
#include "base/text.h"
#include "config/task.h"

namespace lockstep::config {
namespace {

class ConsistencyCheck {
 public:
  ConsistencyCheck(const Job& job, const Origins& origins) : job_(job), origins_(origins) {}

  void check_data() const {
    const Data& data = job_.data();
    for (const auto& [field, path] : {std::pair{"data.train", data.train()},
                                      {"data.valid", data.valid()},
                                      {"data.cache_dir", data.cache_dir()}}) {
      if (const auto fault = fault_of_path(path)) refuse_if(true, field, *fault);
    }
    refuse_if(data.has_valid() && data.has_valid_fraction(), "data.valid_fraction",
              "holds rows out of data.train, and data.valid is set too; keep one of the two");
    refuse_if(data.has_split_seed() && !data.has_valid_fraction(), "data.split_seed",
              "needs data.valid_fraction");
    refuse_if(data.has_positive_label() && task_of(job_) != Task::kBinary, "data.positive_label",
              "needs model.loss: BINARY_CROSS_ENTROPY");
    refuse_if(data.value_first() && data.format() != Data::SLOTS, "data.value_first",
              "needs data.format: SLOTS");
    refuse_if((data.has_label_from() || data.has_label_pattern()) && data.format() != Data::LINES,
              data.has_label_from() ? "data.label_from" : "data.label_pattern",
              "needs data.format: LINES");
    refuse_if(data.format() == Data::TEXT && !data.has_next_token(), "data.format",
              "TEXT has no labels; for a language model add `next_token {}`, and for labelled "
              "lines use LINES");
    for (int i = 0; i < data.feature_size(); ++i) {
      const Feature& feature = data.feature(i);
      const std::string path = fmt::format("data.feature[{}]", i);
      refuse_if(feature.text().has_buckets() && feature.text().has_min_count(),
                path + ".text.min_count",
                "applies to a vocabulary, and with `buckets` there is none");
      const Numbers& numbers = feature.numbers();
      refuse_if(numbers.has_size() && numbers.columns_size() > 0, path + ".numbers.size",
                "is for a list in the column of the feature's name, and `columns` is set too");
      refuse_if(numbers.has_size() && numbers.dates(), path + ".numbers.size",
                "is for a list of numbers, and a cell of `dates` holds one date");
    }
  }

  void check_language_model() const {
    const Data& data = job_.data();
    refuse_if(data.feature_size() != 1 || !data.feature(0).has_text(), "data.next_token",
              "needs exactly one feature, of text");
    refuse_if(data.has_label(), "data.label", "a language model's label is the next token");
    refuse_if(job_.model().loss() != Model::CROSS_ENTROPY, "model.loss",
              "a language model needs CROSS_ENTROPY");
    const Text& text = data.feature(0).text();
    refuse_if(text.ngrams() > 1 || text.has_buckets() || text.has_max_tokens(),
              "data.feature[0].text",
              "a language model predicts every token from a vocabulary, so it takes no `ngrams`, "
              "`buckets` or `max_tokens`; `min_count` makes the vocabulary smaller");
  }

  void check_layers() const {
    for (int i = 0; i < job_.model().layer_size(); ++i) {
      const Layer& layer = job_.model().layer(i);
      const std::string path = fmt::format("model.layer[{}]", i);
      refuse_if(layer.linear().has_init_bias() && !layer.linear().bias(), path,
                "has an `init_bias`, and no bias");
      const Recurrent& recurrent = layer.has_gru() ? layer.gru() : layer.lstm();
      refuse_if(recurrent.dropout() > 0 && recurrent.layers() == 1, path,
                "its dropout acts between layers, and it has one; use a dropout layer");
      refuse_if(recurrent.bidirectional() && job_.data().has_next_token(), path,
                "is bidirectional, so a language model would see the token that it predicts");
    }
  }

  void check_evaluation() const {
    refuse_if(job_.optimizer().has_ema_debias() && !job_.optimizer().has_ema_decay(),
              "optimizer.ema_debias", "needs optimizer.ema_decay");
    const Train& train = job_.train();
    const bool has_rows = has_validation_rows(job_);
    constexpr std::string_view kNeedsRows = "needs data.valid or data.valid_fraction";
    refuse_if(train.has_eval_every() && !has_rows, "train.eval_every", kNeedsRows);
    refuse_if(train.has_patience() && !has_rows, "train.patience", kNeedsRows);
    refuse_if(train.has_patience() && train.best_metric() == "last", "train.patience",
              "needs a metric to wait for, and train.best_metric is \"last\"");
    if (train.best_metric() == "auto" || train.best_metric() == "last") return;
    refuse_if(!has_rows, "train.best_metric", kNeedsRows);
    const std::vector<std::string> names = metric_names(task_of(job_));
    refuse_if(std::ranges::count(names, train.best_metric()) == 0, "train.best_metric",
              fmt::format("this job reports no {}; {}", quote(train.best_metric()),
                          suggest(train.best_metric(), names)));
  }

 private:
  void refuse_if(bool is_wrong, const std::string& path, std::string_view cause) const {
    if (is_wrong) throw origins_.error(path, cause);
  }

  const Job& job_;
  const Origins& origins_;
};

}  // namespace

void check_consistency(const Job& job, const Origins& origins) {
  const ConsistencyCheck check(job, origins);
  check.check_data();
  if (job.data().has_next_token()) check.check_language_model();
  check.check_layers();
  check.check_evaluation();
}

}  // namespace lockstep::config
