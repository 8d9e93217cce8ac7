#include "trainer/init/config_text.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "config/load.h"
#include "config/reflection.h"

namespace lockstep::init {
namespace {

bool is_control(unsigned char c) { return c < ' ' || c == 0x7F; }

using config::FieldDescriptor;
using config::Message;
using Words = std::vector<std::string>;

/// Each block that is set, and each other field that has values.
std::vector<config::PathStep> entries_of(const Message& message) {
  std::vector<config::PathStep> entries;
  for (const FieldDescriptor* field : config::fields_of(*message.GetDescriptor())) {
    for (const int i : config::set_indices(message, *field)) {
      if (config::is_message(*field)) entries.push_back({field, i});
      if (!config::is_message(*field) && i <= 0) entries.push_back({field, config::kSingular});
    }
  }
  return entries;
}

/// One value of a field, or all if they are no messages, as words between which a line may end.
void add_words(const Message& message, const FieldDescriptor& field, int index, Words& words) {
  if (config::is_message(field)) {
    const Message& block = config::child(message, field, index);
    words.push_back(std::string(field.name()) + " {");
    const size_t opened = words.size();
    for (const auto& [inner, i] : entries_of(block)) add_words(block, *inner, i, words);
    words.back() += words.size() == opened ? "}" : " }";
    return;
  }
  const auto& reflection = *message.GetReflection();
  const std::vector<int> indices = config::set_indices(message, field);
  const bool is_list = indices.size() > 1;
  for (const int i : indices) {
    std::string word = config::value_text(message, field, i);
    if (field.type() == FieldDescriptor::TYPE_STRING) {
      word = config::string_literal(i < 0 ? reflection.GetString(message, &field)
                                          : reflection.GetRepeatedString(message, &field, i));
    }
    if (is_list) word += i == indices.back() ? "]" : ",";
    words.push_back(i > 0 ? word : fmt::format("{}: {}{}", field.name(), is_list ? "[" : "", word));
  }
}

/// The job's own blocks have a line for each entry, and those within them are run together.
std::string lines_of(const Message& message, const std::string& parent,
                     const std::vector<Note>& notes) {
  const std::string indent = parent.empty() ? "" : "  ";
  std::string text;
  for (const auto& [field, i] : entries_of(message)) {
    const std::string path = config::field_path(parent, *field, i);
    for (const Note& note : notes) {
      if (note.path != path) continue;
      text += filled_lines(split_list(on_one_line(note.text), ' '), indent + "# ", indent + "# ");
    }
    if (parent.empty() && config::is_message(*field)) {
      text += path + " {\n" + lines_of(config::child(message, *field, i), path, notes) + "}\n";
      continue;
    }
    Words words;
    add_words(message, *field, i, words);
    text += filled_lines(words, indent, indent + "    ");
  }
  return text;
}

}  // namespace

std::string quote_some(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 5;
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(quote(name));
  return join_some(std::move(quoted), kMostListed);
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, is_control, ' ');
  return text;
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./+:,@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const unsigned char c : text) {
    if (c == '\'') {
      word += R"('\'')";
    } else if (is_control(c)) {
      word += fmt::format(R"('$'\{:03o}'')", c);
    } else {
      word += static_cast<char>(c);
    }
  }
  return word + "'";
}

std::string config_text(const Proposal& proposal) {
  std::string text =
      "# Written by `trainer init`. The comments say what it guessed; change whatever is wrong.\n" +
      lines_of(proposal.job, "", proposal.notes);
  const config::Job loaded = config::parse_job(text, "the proposed config").job;
  if (loaded.SerializeAsString() != proposal.job.SerializeAsString()) {
    throw RuntimeError("the proposed config does not read back as it was written");
  }
  return text;
}

}  // namespace lockstep::init
