#include <fmt/ranges.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/reader.h"
#include "trainer/commands/command.h"
#include "trainer/data/record.h"

DECLARE_string(model);
DECLARE_string(input);

namespace lockstep::commands {
namespace {

/// Appends the ids of a line.
using LineTokenizer = std::function<void(std::string_view line, std::vector<int32_t>& ids)>;

LineTokenizer with_special_tokens(const data::SubwordTokenizer& tokenizer) {
  return [tokenizer](std::string_view line, std::vector<int32_t>& ids) {
    ids.insert(ids.end(), tokenizer.prefix().begin(), tokenizer.prefix().end());
    tokenizer.encode(line, ids);
    ids.insert(ids.end(), tokenizer.suffix().begin(), tokenizer.suffix().end());
  };
}

/// Gives the words or characters of one feature the ids that its model gives them.
class OwnTokenizer {
 public:
  OwnTokenizer(const checkpoint::Manifest& model, int feature)
      : job_(job_of(model.config(), feature)),
        summary_(summary_of(model.data(), feature)),
        schema_(job_, data::Labels::kIgnored),
        encoder_(schema_, summary_) {}

  void encode(std::string_view line, std::vector<int32_t>& ids) const {
    const data::Example example{.row = {.cells = {{std::string(line)}}}};
    schema_.for_each_token(example, 0, [&](std::string_view token) {
      ids.push_back(std::max(encoder_.token_id(0, token), 0));
    });
  }

 private:
  static config::Job job_of(const config::Job& trained, int feature) {
    config::Job job = trained;
    job.mutable_data()->clear_feature();
    config::Feature& only = *job.mutable_data()->add_feature() = trained.data().feature(feature);
    only.mutable_text()->clear_columns();
    only.mutable_text()->clear_max_tokens();
    return job;
  }

  static data::Summary summary_of(const data::Summary& trained, int feature) {
    data::Summary summary;
    *summary.add_vocabulary() = trained.vocabulary(feature);
    return summary;
  }

  config::Job job_;
  data::Summary summary_;
  data::Schema schema_;
  data::Encoder encoder_;
};

LineTokenizer tokenizer_of_model(const checkpoint::Reader& stored) {
  const checkpoint::Manifest& model = stored.manifest();
  if (!data::is_summary_for(model.config(), model.data())) {
    throw InputError("the config and the vocabularies of {} do not belong together", stored.path());
  }
  const auto& features = model.config().data().feature();
  const auto text = std::ranges::find_if(features, &config::Feature::has_text);
  if (text == features.end()) throw InputError("{} has no feature of text", stored.path());
  const auto feature = static_cast<int>(text - features.begin());
  if (text->text().has_tokenizer_file()) {
    return with_special_tokens({model.data().vocabulary(feature).tokenizer_json(), stored.path()});
  }
  return std::bind_front(&OwnTokenizer::encode, std::make_shared<OwnTokenizer>(model, feature));
}

LineTokenizer tokenizer_at(const std::string& path) {
  FileSystem& files = local_file_system();
  const bool is_file = files.kind(path) == FileSystem::Kind::kFile;
  const std::string json = is_file ? path : join_path(path, "tokenizer.json");
  if (is_file ||
      (files.exists(json) && !files.exists(join_path(path, checkpoint::kManifestFile)))) {
    return with_special_tokens({files.read(json), json});
  }
  if (files.exists(join_path(path, "config.json"))) {
    throw InputError("{} has no tokenizer.json; download it too", path);
  }
  return tokenizer_of_model({files, checkpoint::locate_newest(files, path)});
}

/// Only LF and CRLF end a line, and all else is text, so this is not for a LineReader.
void tokenize_lines(const LineTokenizer& tokenizer, const std::string& path) {
  data::ByteReader bytes(path);
  std::string output;
  std::string line;
  std::vector<int32_t> ids;
  int64_t number = 0;
  const auto end_line = [&] {
    constexpr std::string_view kMark = "\xEF\xBB\xBF";
    if (++number == 1 && line.starts_with(kMark)) line.erase(0, kMark.size());
    try {
      tokenizer(line, ids);
    } catch (const InputError& error) {
      write_output(output);
      throw data::error_at(bytes.name(), number, error.what());
    }
    fmt::format_to(std::back_inserter(output), "[{}]\n", fmt::join(ids, ","));
    line.clear();
    ids.clear();
  };
  for (std::string_view chunk; !(chunk = bytes.next()).empty();) {
    for (size_t end = 0; (end = chunk.find('\n')) != std::string_view::npos;) {
      line += chunk.substr(0, end);
      chunk.remove_prefix(end + 1);
      if (line.ends_with('\r')) line.pop_back();
      end_line();
    }
    line += chunk;
    write_output(std::exchange(output, {}));
  }
  if (const std::string_view damage = bytes.damage(); !damage.empty()) {
    throw data::error_at(bytes.name(), number + 1, damage);
  }
  if (!line.empty()) end_line();
  write_output(output);
}

}  // namespace

void run_tokenize(const config::CommandLine& line) {
  if (!line.arguments.empty()) {
    throw InputError("unexpected argument {}; see --help", quote(line.arguments.front()));
  }
  if (FLAGS_model.empty() || FLAGS_input.empty()) {
    throw InputError("tokenize needs --model and --input");
  }
  const LineTokenizer tokenizer = tokenizer_at(FLAGS_model);
  for (const std::string& part : data::part_files(FLAGS_input)) tokenize_lines(tokenizer, part);
}

}  // namespace lockstep::commands
