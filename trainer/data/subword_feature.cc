#include "trainer/data/subword_feature.h"

#include "base/file_system.h"
#include "base/text.h"
#include "config/tokens.h"

namespace lockstep::data {
namespace {

using config::kUsualEnds;

std::string read_tokenizer_file(const std::string& path) {
  FileSystem& files = local_file_system();
  if (files.kind(path) == FileSystem::Kind::kDirectory) {
    throw InputError("{} is a directory; write {}", path, quote(join_path(path, "tokenizer.json")));
  }
  std::string content = files.read(path);
  if (content.empty()) throw InputError("{} is empty", path);
  return content;
}

/// Null if the checkpoint has no tokenizer for that feature.
const std::string* stored_tokenizer(const checkpoint::Manifest* stored, int feature) {
  if (stored == nullptr || feature >= stored->data().vocabulary_size() ||
      feature >= stored->config().data().feature_size()) {
    return nullptr;
  }
  const std::string& json = stored->data().vocabulary(feature).tokenizer_json();
  return json.empty() ? nullptr : &json;
}

}  // namespace

Vocabularies read_tokenizer_files(const config::LoadedJob& config,
                                  const checkpoint::Manifest* stored) {
  Vocabularies vocabularies;
  for (int i = 0; i < config.job.data().feature_size(); ++i) {
    Vocabulary& vocabulary = *vocabularies.Add();
    const std::string& path = config.job.data().feature(i).text().tokenizer_file();
    if (path.empty()) continue;
    const std::string* copy = stored_tokenizer(stored, i);
    if (copy != nullptr && path == stored->config().data().feature(i).text().tokenizer_file()) {
      vocabulary.set_tokenizer_json(*copy);
      continue;
    }
    const std::string field = fmt::format("data.feature[{}].text.tokenizer_file", i);
    try {
      vocabulary.set_tokenizer_json(read_tokenizer_file(path));
    } catch (const Error& error) {
      throw config.origins.error(field, error.what());
    }
    if (copy == nullptr || *copy == vocabulary.tokenizer_json()) continue;
    throw config.origins.error(
        field, fmt::format("{} differs from {}, whose ids the weights were trained on. To start "
                           "again, use another --run_dir",
                           path, stored->config().data().feature(i).text().tokenizer_file()));
  }
  return vocabularies;
}

SubwordFeature::SubwordFeature(const config::Data& settings, int feature,
                               const Vocabulary& vocabulary)
    : tokenizer_(vocabulary.tokenizer_json(), settings.feature(feature).text().tokenizer_file()),
      id_count_(vocabulary.id_count()) {
  const config::Text& text = settings.feature(feature).text();
  const std::string path = fmt::format("data.feature[{}].text", feature);
  if (id_count_ == 0) {
    id_count_ = text.has_vocabulary_size() ? text.vocabulary_size() : tokenizer_.id_count();
  }
  if (id_count_ < tokenizer_.id_count()) {
    throw InputError("{}.vocabulary_size is {}, and {} has ids up to {}", path, id_count_,
                     text.tokenizer_file(), tokenizer_.id_count() - 1);
  }

  for (const int32_t id : text.end_id()) {
    if (id >= id_count_) {
      throw InputError("{}.end_id is {}, and there are only {} ids", path, id, id_count_);
    }
    end_ids_.push_back(id);
  }
  for (const char* token : kUsualEnds) {
    if (const auto id = tokenizer_.id_of(token); id && end_ids_.empty()) end_ids_.push_back(*id);
  }

  std::vector<int32_t> probe;
  tokenizer_.encode("a", probe);
  if (probe.empty() || !tokenizer_.decode(probe[0], /*is_first=*/false).starts_with(' '))
    word_lead_ = " ";

  if (!text.has_max_tokens()) return;
  const int64_t added = std::ssize(tokenizer_.prefix()) + std::ssize(tokenizer_.suffix());
  if (text.max_tokens() <= added) {
    throw InputError("{}.max_tokens is {}, which leaves no room beside the {} that {} adds", path,
                     text.max_tokens(), counted(added, "special token"), text.tokenizer_file());
  }
  room_ = text.max_tokens() - added;
}

bool SubwordFeature::encode_example(std::string_view text, std::vector<int32_t>& ids) const {
  ids.insert(ids.end(), tokenizer_.prefix().begin(), tokenizer_.prefix().end());
  const size_t first = ids.size();
  tokenizer_.encode(text, ids, room_ ? *room_ + 1 : SIZE_MAX);
  const bool is_cut = room_ && ids.size() - first > *room_;
  if (is_cut) ids.resize(first + *room_);
  ids.insert(ids.end(), tokenizer_.suffix().begin(), tokenizer_.suffix().end());
  return is_cut;
}

void SubwordFeature::encode_word(std::string_view word, std::vector<int32_t>& ids) const {
  const size_t first = ids.size();
  tokenizer_.encode(fmt::format("{}{}", word_lead_, word), ids, room_.value_or(SIZE_MAX));
  // A normalizer drops characters such as a zero-width space, which still need their tag.
  if (ids.size() == first) tokenizer_.encode("_", ids);
  if (ids.size() == first) ids.push_back(0);
  if (room_) ids.resize(std::min(ids.size(), first + *room_));
}

void SubwordFeature::encode_document(std::string_view text, std::vector<int32_t>& ids) const {
  if (end_ids_.empty()) {
    throw InputError(
        "the tokenizer has none of {} to put after each document; set data.feature[0].text.end_id",
        join({kUsualEnds.begin(), kUsualEnds.end()}));
  }
  tokenizer_.encode(text, ids);
  ids.push_back(end_ids_.front());
}

std::vector<int32_t> SubwordFeature::encode_prompt(std::string_view text) const {
  std::vector<int32_t> ids(tokenizer_.prefix().begin(), tokenizer_.prefix().end());
  tokenizer_.encode(text, ids);
  if (ids.empty() && !end_ids_.empty()) ids.push_back(end_ids_.front());
  if (ids.empty()) tokenizer_.encode("\n", ids);
  if (ids.empty()) throw InputError("the text has no token, and the tokenizer none to start with");
  return ids;
}

}  // namespace lockstep::data
