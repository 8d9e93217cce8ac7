#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <google/protobuf/message_lite.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Generic protobuf operations: walking a message by its schema, field paths, and serialization.

namespace lockstep::config {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// The index that protobuf's reflection takes for a field that is not repeated.
inline constexpr int kSingular = -1;

std::vector<const FieldDescriptor*> fields_of(const Descriptor& type);
std::vector<std::string> field_names(const Descriptor& type);
/// Such as "train.epochs", if exactly one block of `type` has a field of that name.
std::optional<std::string> path_in_a_block(const Descriptor& type, const std::string& name);
/// Throws an InputError, which suggests a name, if there is no such field.
const FieldDescriptor& find_field(const Descriptor& type, const std::string& name);

/// The index of each value that is set: none, kSingular, or 0 to n - 1.
std::vector<int> set_indices(const Message& message, const FieldDescriptor& field);
const Message& child(const Message& message, const FieldDescriptor& field, int index);
bool is_message(const FieldDescriptor& field);
/// A value as it would be written in a config, on one line.
std::string value_text(const Message& message, const FieldDescriptor& field, int index);
/// `text` as a string literal of protobuf text.
std::string string_literal(std::string_view text);

/// Such as "model.layer[2]". `parent` is empty at the root.
std::string field_path(const std::string& parent, const FieldDescriptor& field,
                       int index = kSingular);
/// Whether `path` is `ancestor` or lies inside it.
bool is_within(std::string_view path, std::string_view ancestor);

/// One part of a path: "layer[2]", or "layer" with kSingular.
struct PathStep {
  const FieldDescriptor* field;
  int index;
};
/// Throws an InputError if the schema has no such path.
std::vector<PathStep> parse_path(const Descriptor& root, std::string_view path);

/// The message's bytes, which are the same for equal messages. Use it for any message that grows
/// with the user's input: past 2 GB, protobuf's own functions give an empty string, which parses as
/// an empty message. This throws an InputError instead, which names `what` and ends in `advice`.
std::string serialize(const google::protobuf::MessageLite& message, std::string_view what,
                      std::string_view advice);

}  // namespace lockstep::config
