#include "config/reflection.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::config {

std::vector<const FieldDescriptor*> fields_of(const Descriptor& type) {
  std::vector<const FieldDescriptor*> fields(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) fields[i] = type.field(i);
  return fields;
}

std::vector<std::string> field_names(const Descriptor& type) {
  std::vector<std::string> names;
  for (const FieldDescriptor* field : fields_of(type)) names.emplace_back(field->name());
  return names;
}

std::optional<std::string> path_in_a_block(const Descriptor& type, const std::string& name) {
  std::vector<std::string> paths;
  for (const FieldDescriptor* block : fields_of(type)) {
    if (!is_message(*block) || block->is_repeated()) continue;
    if (block->message_type()->FindFieldByName(name) != nullptr)
      paths.push_back(fmt::format("{}.{}", block->name(), name));
  }
  return paths.size() == 1 ? std::optional(paths[0]) : std::nullopt;
}

const FieldDescriptor& find_field(const Descriptor& type, const std::string& name) {
  if (const FieldDescriptor* field = type.FindFieldByName(name)) return *field;
  const std::optional<std::string> path = path_in_a_block(type, name);
  throw InputError(
      "{} has no field {}; {}", type.name(), quote(name),
      path ? fmt::format("did you mean {}?", quote(*path)) : suggest(name, field_names(type)));
}

std::vector<int> set_indices(const Message& message, const FieldDescriptor& field) {
  const auto& reflection = *message.GetReflection();
  if (!field.is_repeated()) {
    return reflection.HasField(message, &field) ? std::vector{kSingular} : std::vector<int>{};
  }
  std::vector<int> indices(reflection.FieldSize(message, &field));
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

const Message& child(const Message& message, const FieldDescriptor& field, int index) {
  const auto& reflection = *message.GetReflection();
  return index == kSingular ? reflection.GetMessage(message, &field)
                            : reflection.GetRepeatedMessage(message, &field, index);
}

bool is_message(const FieldDescriptor& field) { return field.message_type() != nullptr; }

std::string value_text(const Message& message, const FieldDescriptor& field, int index) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  printer.PrintFieldValueToString(message, &field, index, &text);
  return is_message(field) ? fmt::format("{{ {}}}", text) : text;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool plain = c >= ' ' && c != '"' && c != '\\';
    literal += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return literal + '"';
}

std::string field_path(const std::string& parent, const FieldDescriptor& field, int index) {
  const std::string path = fmt::format("{}{}{}", parent, parent.empty() ? "" : ".", field.name());
  return index == kSingular ? path : fmt::format("{}[{}]", path, index);
}

bool is_within(std::string_view path, std::string_view ancestor) {
  if (!path.starts_with(ancestor)) return false;
  const std::string_view rest = path.substr(ancestor.size());
  return rest.empty() || rest.front() == '.' || rest.front() == '[';
}

std::vector<PathStep> parse_path(const Descriptor& root, std::string_view path) {
  std::vector<PathStep> steps;
  const Descriptor* type = &root;
  for (const std::string& part : split_list(path, '.')) {
    if (type == nullptr) throw InputError("{} has no fields", steps.back().field->name());
    const size_t bracket = part.find('[');
    PathStep step{&find_field(*type, part.substr(0, bracket)), kSingular};
    if (bracket != std::string::npos) {
      const auto index = parse_integer(part.substr(bracket + 1, part.size() - bracket - 2));
      if (!step.field->is_repeated()) throw InputError("{} is not a list", step.field->name());
      if (!part.ends_with(']') || !index || *index < 0 || *index > INT32_MAX) {
        throw InputError("{} is not of the form {}[0]", quote(part), step.field->name());
      }
      step.index = static_cast<int>(*index);
    }
    steps.push_back(step);
    type = step.field->message_type();
  }
  if (steps.empty()) throw InputError("the field's name is missing");
  return steps;
}

std::string serialize(const google::protobuf::MessageLite& message, std::string_view what,
                      std::string_view advice) {
  // Protobuf reads less than 2^31 bytes. The rest is room for what a caller appends.
  constexpr size_t kMostBytes = 2'000'000'000;
  const size_t size = message.ByteSizeLong();
  if (size > kMostBytes) {
    throw InputError("{} would take {} bytes, and the most is {}; {}", what, size, kMostBytes,
                     advice);
  }
  std::string bytes(size, '\0');
  {
    google::protobuf::io::ArrayOutputStream output(bytes.data(), static_cast<int>(size));
    google::protobuf::io::CodedOutputStream coded(&output);
    coded.SetSerializationDeterministic(true);
    message.SerializeWithCachedSizes(&coded);
  }
  return bytes;
}

}  // namespace lockstep::config
