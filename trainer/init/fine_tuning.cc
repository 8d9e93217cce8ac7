#include "trainer/init/fine_tuning.h"

#include <algorithm>
#include <cmath>

#include "base/file_system.h"
#include "base/text.h"
#include "checkpoint/huggingface/folder.h"
#include "checkpoint/huggingface/weight_files.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/subwords/subword_tokenizer.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

/// It goes through the usual rates of 2e-4 for MiniLM and 5e-5 for BERT's and GPT-2's base size.
double fine_tuning_rate(int32_t width) {
  const double rate = std::clamp(2e-4 * std::pow(384.0 / width, 2), 1e-5, 1e-3);
  return parse_decimal(fmt::format("{:.0e}", rate)).value_or(rate);
}

/// At least `epochs`, and more if a small file would get too few steps. Adds the warm-up.
void set_fine_tuning_pace(int64_t examples, int32_t batch_size, int64_t epochs, config::Job& job) {
  constexpr int64_t kLeastSteps = 200;
  constexpr int64_t kMostEpochs = 10;
  const int64_t steps = 1 + examples / batch_size;
  epochs = std::clamp(kLeastSteps / steps, epochs, kMostEpochs);
  job.mutable_train()->set_epochs(static_cast<int32_t>(epochs));
  job.mutable_train()->set_batch_size(batch_size);
  job.mutable_optimizer()->mutable_schedule()->set_warmup_steps(
      std::clamp<int64_t>(steps * epochs / 10, 1, 100));
}

void set_pace_for_rows(int64_t rows, config::Job& job) {
  set_fine_tuning_pace(rows, rows < 1'000 ? 8 : 32, rows > 200'000 ? 1 : 3, job);
}

}  // namespace

FineTuning::FineTuning(std::string folder)
    : folder_(std::move(folder)), model_(huggingface::read_model_config(folder_)) {
  const huggingface::WeightFiles weights(folder_);
  const data::SubwordTokenizer tokenizer(huggingface::read_tokenizer(folder_),
                                         join_path(folder_, huggingface::kTokenizerFile));
}

void FineTuning::keep_text(std::vector<Column>& columns, const Proposal& proposal) const {
  std::vector<std::string> names;
  bool has_text = false;
  for (Column& column : columns) {
    names.push_back(column.name);
    // Texts of a word or two look like categories or ids.
    if (names_text(column.name) && column.filled > 0) column.role = Role::kText;
    has_text |= column.role == Role::kText;
    if (column.role == Role::kText || column.role == Role::kLeftOut) continue;
    column.role = Role::kLeftOut;
    column.reason = "the pretrained model reads only text";
  }
  if (has_text) return;
  throw InputError("{} reads text, and {} has none in {}", folder_, proposal.job.data().train(),
                   quote_some(names));
}

void FineTuning::add_network(int64_t size, Proposal& proposal) const {
  config::Job& job = proposal.job;
  use_tokenizer(proposal);
  job.mutable_model()->add_layer()->mutable_transformer()->set_pretrained(folder_);
  config::Optimizer& optimizer = *job.mutable_optimizer();
  optimizer.mutable_adamw()->set_only_matrices(true);
  optimizer.set_learning_rate(fine_tuning_rate(model_.transformer.width()));
  proposal.explain("optimizer.learning_rate", "Wider models need lower rates.");
  optimizer.set_clip_norm(1);
  optimizer.mutable_schedule()->mutable_linear();
  job.mutable_train()->set_mode(config::Train::STATIC);
  if (job.data().has_next_token()) {
    add_language_model(size, proposal);
  } else if (job.data().tagging()) {
    job.mutable_model()->add_layer()->mutable_linear();
    proposal.explain("model",
                     "The pretrained model, and a linear layer on each word's first piece.");
    set_pace_for_rows(size, job);
  } else {
    add_classifier(size, proposal);
  }
}

void FineTuning::use_tokenizer(Proposal& proposal) const {
  config::Text& text = *proposal.job.mutable_data()->mutable_feature(0)->mutable_text();
  config::Text subwords;
  *subwords.mutable_columns() = text.columns();
  subwords.set_tokenizer_file(join_path(folder_, huggingface::kTokenizerFile));
  text = subwords;
  // They are about tokens of our own.
  std::erase_if(proposal.notes, [](const Note& note) {
    return note.path == "data.feature[0]" && !note.text.starts_with("Left out");
  });
  if (proposal.job.data().has_next_token()) return;
  proposal.tell("data.feature[0]", "Text, {} {} of the model's tokens: {}.",
                proposal.job.data().tagging() ? "in windows of" : "as up to",
                model_.transformer.positions(),
                quote_some(data::columns_of(proposal.job.data().feature(0))));
}

void FineTuning::add_classifier(int64_t rows, Proposal& proposal) const {
  config::Model& model = *proposal.job.mutable_model();
  config::SequencePool& pool = *model.add_layer()->mutable_sequence_pool();
  config::Linear& linear = *model.add_layer()->mutable_linear();
  if (model_.is_causal()) {
    proposal.explain("model",
                     "The pretrained model, whose last token alone has seen all the text.");
    pool.set_pooltype(config::SequencePool::LAST);
    // As in `transformers`, so that an export is a classifier there. A regression needs its mean.
    if (model.loss() != config::Model::SQUARED_ERROR) linear.set_bias(false);
  } else {
    proposal.explain("model", "The pretrained model, and a linear layer on its tokens' average.");
    pool.set_pooltype(config::SequencePool::AVERAGE);
  }
  set_pace_for_rows(rows, proposal.job);
}

void FineTuning::add_language_model(int64_t words, Proposal& proposal) const {
  if (!model_.is_causal()) {
    throw InputError(
        "{} is an encoder, which sees the whole text and so cannot learn to predict the next "
        "token; give it a file with labels, or choose a GPT-2 or a Llama",
        folder_);
  }
  // A shuffled stream needs at least one whole window, and gains from having many.
  const int64_t wanted = words < 20'000 ? std::clamp<int64_t>(words / 4, 1, 64) : 256;
  const int32_t window = std::min(static_cast<int32_t>(wanted), model_.transformer.positions());
  config::Data::NextToken& stream = *proposal.job.mutable_data()->mutable_next_token();
  stream.set_window(window);
  stream.set_shuffle(true);
  config::Linear& head = *proposal.job.mutable_model()->add_layer()->mutable_linear();
  head.set_bias(false);
  if (model_.is_head_tied) head.set_tied_to("transformer_0");
  proposal.explain("model", "The pretrained model, with its own output layer.");
  set_fine_tuning_pace(words / window, 4, 1, proposal.job);
}

}  // namespace lockstep::init
