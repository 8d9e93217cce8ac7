#include "config/load.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/stubs/common.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/file_system.h"
#include "base/text.h"
#include "config/reflection.h"
#include "config/validate.h"

namespace lockstep::config {
namespace {

using google::protobuf::TextFormat;

/// Turns a line number, counted from 1, into a place that the user knows, such as "job.pbtxt:12".
using Locator = std::function<std::string(int line)>;

struct Complaint {
  int line = 0;  // Counted from 1.
  std::string cause;
  /// The word at fault, if protobuf names one.
  std::string culprit;
};

class FirstComplaint final : public google::protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view message) override {
#else
  void AddError(int line, int /*column*/, const std::string& message) override {
#endif
    if (complaint.cause.empty()) complaint = {std::max(line, 0) + 1, std::string(message)};
  }
  Complaint complaint;
};

std::vector<std::string> quoted_words(const std::string& message) {
  std::vector<std::string> words;
  const std::vector<std::string> parts = split_list(message, '"');
  for (size_t i = 1; i < parts.size(); i += 2) words.push_back(parts[i]);
  return words;
}

/// The values that an enum field of this name takes, anywhere inside `type`.
void collect_enum_values(const Descriptor& type, const std::string& field_name,
                         std::vector<std::string>& values) {
  for (const FieldDescriptor* field : fields_of(type)) {
    if (is_message(*field)) collect_enum_values(*field->message_type(), field_name, values);
    if (field->name() != field_name || field->enum_type() == nullptr) continue;
    for (int i = 0; i < field->enum_type()->value_count(); ++i) {
      const std::string value(field->enum_type()->value(i)->name());
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
  }
}

/// Adds advice to the complaints that users meet most.
Complaint explain(Complaint complaint, const Descriptor& root) {
  const std::string& cause = complaint.cause;
  const std::vector<std::string> words = quoted_words(cause);
  if (cause.starts_with("Message type") && words.size() == 2) {
    if (const Descriptor* type = root.file()->pool()->FindMessageTypeByName(words[0])) {
      return {complaint.line,
              fmt::format("{} has no field {}; {}", type->name(), quote(words[1]),
                          suggest(words[1], field_names(*type))),
              words[1]};
    }
  }
  if (cause.starts_with("Unknown enumeration value") && words.size() == 2) {
    std::vector<std::string> values;
    collect_enum_values(root, words[1], values);
    return {
        complaint.line,
        fmt::format("{} cannot be {}; {}", words[1], quote(words[0]), suggest(words[0], values)),
        words[0]};
  }
  if (cause.starts_with("Invalid value for boolean") && words.size() == 2) {
    return {complaint.line,
            fmt::format("{} must be true or false, not {}", words[0], quote(words[1])), words[1]};
  }
  if (cause.starts_with("Expected string")) complaint.cause += "; put text in double quotes";
  if (cause.starts_with("Expected integer or identifier")) {
    complaint.cause += "; write this value without quotes";
  }
  if (cause == "Expected identifier, got: ") complaint.cause = "a closing \"}\" is missing";
  return complaint;
}

/// Protobuf points at the token after a bad word, which may be on a later line.
int line_of_culprit(const std::string& text, const Complaint& complaint) {
  int best = complaint.line;
  size_t begin = 0;
  for (int line = 1; line <= complaint.line && begin < text.size(); ++line) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    const std::string_view content(&text[begin], std::min(text.find('#', begin), end) - begin);
    if (content.find(complaint.culprit) != std::string_view::npos) best = line;
    begin = end + 1;
  }
  return complaint.culprit.empty() ? complaint.line : best;
}

void record_origins(const Message& message, const TextFormat::ParseInfoTree& tree,
                    const std::string& parent, Origins& origins, const Locator& locate) {
  for (const FieldDescriptor* field : fields_of(*message.GetDescriptor())) {
    // The items of a list in brackets share the first one's place.
    int line = 0;
    for (const int index : set_indices(message, *field)) {
      const std::string path = field_path(parent, *field, index);
      line = std::max(line, tree.GetLocation(field, index).line);
      if (index == 0) origins.record(field_path(parent, *field), locate(line + 1));
      origins.record(path, locate(line + 1));
      if (!is_message(*field)) continue;
      if (const auto* nested = tree.GetTreeForNested(field, index)) {
        record_origins(child(message, *field, index), *nested, path, origins, locate);
      }
    }
  }
}

/// Parses protobuf text into `message`, which lies at `path` in the job, and records where each
/// field was written. An error is an InputError with the place and the nearest valid name.
void parse_text(const std::string& text, Message& message, Origins& origins, const Locator& locate,
                const std::string& path = "") {
  FirstComplaint errors;
  TextFormat::ParseInfoTree tree;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(&tree);
  if (!parser.ParseFromString(text, &message)) {
    const Complaint complaint = explain(errors.complaint, *message.GetDescriptor());
    throw InputError("{}: {}", locate(line_of_culprit(text, complaint)), complaint.cause);
  }
  record_origins(message, tree, path, origins, locate);
}

bool is_bare_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+';
  });
}

/// Receives the JSON parser's events, and writes one `field: value` for each value.
class TextWriter final : public nlohmann::json_sax<nlohmann::json> {
 public:
  TextWriter(std::string_view json, const Descriptor& root)
      : json_(json), input_(std::string(json)), root_(&root) {}

  std::string convert(const std::string& file) {
    try {
      nlohmann::json::sax_parse(input_, this);
    } catch (const InputError& error) {
      catch_up();
      throw InputError("{}:{}: {}", file, line_, error.what());
    }
    return text_;
  }

  bool null() override { return true; }
  bool boolean(bool value) override { return write(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return write(std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return write(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return write(text); }
  bool binary(binary_t& /*value*/) override { return false; }

  // JSON also spells enums and 64-bit integers as strings.
  bool string(std::string& value) override {
    const bool bare = field().type() != FieldDescriptor::TYPE_STRING && is_bare_word(value);
    return write(bare ? value : string_literal(value));
  }

  bool key(std::string& name) override {
    Scope& scope = scopes_.back();
    scope.field = scope.type->FindFieldByCamelcaseName(name);
    if (scope.field == nullptr) scope.field = &find_field(*scope.type, name);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (!scopes_.empty() && !is_message(field())) {
      throw InputError("{} takes a plain value, not an object", field().name());
    }
    if (!scopes_.empty()) write("{");
    scopes_.push_back({scopes_.empty() ? root_ : field().message_type()});
    return true;
  }

  bool end_object() override {
    scopes_.pop_back();
    if (!scopes_.empty()) text_ += "} ";
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (!field().is_repeated()) throw InputError("{} takes one value, not a list", field().name());
    return true;
  }

  bool end_array() override { return true; }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();
    throw InputError("not valid JSON: {}", message.substr(message.find(": ") + 2));
  }

 private:
  struct Scope {
    const Descriptor* type;
    const FieldDescriptor* field = nullptr;
  };

  const FieldDescriptor& field() const {
    if (scopes_.empty()) throw InputError("a JSON config must be an object");
    return *scopes_.back().field;
  }

  /// Moves to the line of the token just read. The parser may have looked one character ahead.
  void catch_up() {
    const auto read =
        static_cast<size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; seen_ + 1 < read; ++seen_) {
      if (json_[seen_] != '\n') continue;
      text_ += '\n';
      ++line_;
    }
  }

  bool write(const std::string& value) {
    catch_up();
    text_ += fmt::format("{}: {} ", field().name(), value);
    return true;
  }

  std::string_view json_;
  std::istringstream input_;
  const Descriptor* root_;
  std::vector<Scope> scopes_;
  std::string text_;
  size_t seen_ = 0;
  int line_ = 1;
};

/// Rewrites a JSON config as protobuf text in which every value keeps its line. Protobuf's own
/// JSON parser reports no lines; this way both formats get the same errors.
std::string json_to_text(std::string_view json, const Descriptor& root, const std::string& file) {
  return TextWriter(json, root).convert(file);
}

/// The message that `step` names, which is created if it is singular.
Message& descend(Message& message, const PathStep& step) {
  const auto& reflection = *message.GetReflection();
  if (!step.field->is_repeated()) return *reflection.MutableMessage(&message, step.field);
  const int size = reflection.FieldSize(message, step.field);
  if (step.index == kSingular || step.index >= size) {
    throw InputError("{0} is a list of {1}; name one of them, counting from {0}[0]",
                     step.field->name(), size);
  }
  return *reflection.MutableRepeatedMessage(&message, step.field, step.index);
}

/// The shell has taken the quotes off text, so they are put back.
std::string as_literal(const FieldDescriptor& field, const std::string& value) {
  const bool is_list = field.is_repeated() && value.starts_with('[');
  const bool is_quoted = value.size() >= 2 && value.starts_with('"') && value.ends_with('"');
  const bool is_text = field.type() == FieldDescriptor::TYPE_STRING;
  return is_text && !is_list && !is_quoted ? string_literal(value) : value;
}

std::string_view without_byte_order_mark(std::string_view text, const std::string& file) {
  if (text.find('\0') != std::string_view::npos) {
    throw InputError("{}:1: this is not UTF-8 text; save the config as UTF-8", file);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text;
}

std::string file_stem(const std::string& file) {
  const std::string name = base_name(file);
  return name.substr(0, name.rfind('.'));
}

}  // namespace

void apply_override(const std::string& assignment, Job& job, Origins& origins) {
  const std::string origin = "argument " + quote(assignment);
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    throw InputError("{}: expected a --flag or field.path=value; see --help", origin);
  }

  Message* parent = &job;
  std::string path;
  PathStep last{};
  try {
    const std::vector<PathStep> steps =
        parse_path(*Job::descriptor(), assignment.substr(0, equals));
    last = steps.back();
    for (size_t i = 0; i + 1 < steps.size(); ++i) {
      parent = &descend(*parent, steps[i]);
      path = field_path(path, *steps[i].field, steps[i].index);
    }
    if (last.index != kSingular) {
      throw InputError("set a field inside the item, or the whole list as {}=[...]",
                       last.field->name());
    }
  } catch (const InputError& error) {
    throw InputError("{}: {}", origin, error.what());
  }

  const std::string value = assignment.substr(equals + 1);
  const std::unique_ptr<Message> parsed(parent->New());
  if (!value.empty()) {
    parse_text(
        fmt::format("{}: {}", last.field->name(), as_literal(*last.field, value)), *parsed, origins,
        [&](int /*line*/) -> const std::string& { return origin; }, path);
  }
  origins.record(field_path(path, *last.field), origin);
  parent->GetReflection()->ClearField(parent, last.field);
  parent->MergeFrom(*parsed);
}

void Origins::record(const std::string& path, std::string origin) {
  std::erase_if(origins_, [&](const auto& entry) { return is_within(entry.first, path); });
  origins_[path] = std::move(origin);
}

InputError Origins::error(const std::string& path, std::string_view cause) const {
  std::string nearest = path;
  while (!nearest.empty() && !origins_.contains(nearest)) {
    const size_t cut = nearest.find_last_of(".[");
    nearest.resize(cut == std::string::npos ? 0 : cut);
  }
  return InputError("{}: {}: {}", nearest.empty() ? file_ + ":1" : origins_.at(nearest), path,
                    cause);
}

LoadedJob parse_job(std::string_view text, const std::string& file,
                    const std::vector<std::string>& overrides) {
  text = without_byte_order_mark(text, file);
  if (trim(text).empty() && overrides.empty()) throw InputError("{}:1: the file is empty", file);
  const bool is_json = trim(text).starts_with('{') || file.ends_with(".json");
  LoadedJob loaded{.origins = Origins(file)};
  parse_text(is_json ? json_to_text(text, *Job::descriptor(), file) : std::string(text), loaded.job,
             loaded.origins, [&](int line) { return fmt::format("{}:{}", file, line); });
  for (const std::string& assignment : overrides) {
    apply_override(assignment, loaded.job, loaded.origins);
  }
  if (!loaded.job.has_name()) loaded.job.set_name(file_stem(file));
  validate(loaded.job, loaded.origins);
  return loaded;
}

std::string read_config(const std::string& file) {
  try {
    return local_file_system().read(file);
  } catch (const RuntimeError& error) {
    throw InputError("--config: {}", error.what());
  }
}

std::string to_text(const Job& job) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(job, &text)) throw RuntimeError("cannot write the config as text");
  return text;
}

}  // namespace lockstep::config
