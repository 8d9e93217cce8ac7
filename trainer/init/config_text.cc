#include "trainer/init/config_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "base/wording.h"
#include "config/load.h"
#include "config/reflection.h"

namespace lockstep::init {
namespace {

bool is_control(unsigned char c) { return c < ' ' || c == 0x7F; }

using config::FieldDescriptor;
using config::Message;

/// The values of a field that is no message, as words: `1`, or `["a",` and `"b"]`.
std::vector<std::string> value_words(const Message& message, const FieldDescriptor& field) {
  const auto& reflection = *message.GetReflection();
  const std::vector<int> indices = config::set_indices(message, field);
  std::vector<std::string> words;
  for (const int i : indices) {
    if (field.type() != FieldDescriptor::TYPE_STRING) {
      words.push_back(config::value_text(message, field, i));
    } else {
      words.push_back(config::string_literal(field.is_repeated()
                                                 ? reflection.GetRepeatedString(message, &field, i)
                                                 : reflection.GetString(message, &field)));
    }
    if (indices.size() > 1) words.back() += i == indices.back() ? "]" : ",";
  }
  if (indices.size() > 1) words[0] = fmt::format("[{}", words[0]);
  return words;
}

std::string inline_block(const Message& message) {
  std::string text;
  for (const FieldDescriptor* field : config::fields_of(*message.GetDescriptor())) {
    const std::vector<int> indices = config::set_indices(message, *field);
    if (config::is_message(*field)) {
      for (const int i : indices) {
        text +=
            fmt::format(" {} {}", field->name(), inline_block(config::child(message, *field, i)));
      }
    } else if (!indices.empty()) {
      text += fmt::format(" {}: {}", field->name(), join(value_words(message, *field), " "));
    }
  }
  return text.empty() ? "{}" : fmt::format("{{{} }}", text);
}

class CommentedPrinter {
 public:
  explicit CommentedPrinter(const std::vector<Note>& notes) : notes_(notes) {}

  std::string fields(const Message& message, const std::string& parent,
                     const std::string& indent) const {
    std::string text;
    for (const FieldDescriptor* field : config::fields_of(*message.GetDescriptor())) {
      const std::vector<int> indices = config::set_indices(message, *field);
      if (config::is_message(*field)) {
        for (const int i : indices) {
          text += block(std::string(field->name()), config::child(message, *field, i),
                        config::field_path(parent, *field, i), indent);
        }
      } else if (!indices.empty()) {
        const std::string lead = fmt::format("{}{}: ", indent, field->name());
        text += comments(config::field_path(parent, *field), indent) +
                filled_lines(value_words(message, *field), lead, std::string(lead.size() + 1, ' '));
      }
    }
    return text;
  }

 private:
  std::string comments(const std::string& path, const std::string& indent) const {
    std::string text;
    for (const Note& note : notes_) {
      if (note.path != path) continue;
      text += filled_lines(split_list(on_one_line(note.text), ' '), indent + "# ", indent + "# ");
    }
    return text;
  }

  std::string block(const std::string& name, const Message& message, const std::string& path,
                    const std::string& indent) const {
    const bool has_notes_inside = std::ranges::any_of(notes_, [&](const Note& note) {
      return note.path != path && config::is_within(note.path, path);
    });
    const std::string line = fmt::format("{}{} {}", indent, name, inline_block(message));
    if (!has_notes_inside && line.size() <= kLineWidth) return comments(path, indent) + line + '\n';
    return fmt::format("{0}{1}{2} {{\n{3}{1}}}\n", comments(path, indent), indent, name,
                       fields(message, path, indent + "  "));
  }

  const std::vector<Note>& notes_;
};

}  // namespace

std::string quote_some(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 5;
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    listed.push_back(quote(names[i]));
  }
  const size_t more = names.size() - listed.size();
  return more == 0 ? join(listed) : fmt::format("{} and {} more", join(listed), more);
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
      CommentedPrinter(proposal.notes).fields(proposal.job, "", "");
  const config::Job loaded = config::parse_job(text, "the proposed config").job;
  if (loaded.SerializeAsString() != proposal.job.SerializeAsString()) {
    throw RuntimeError("the proposed config does not read back as it was written");
  }
  return text;
}

}  // namespace lockstep::init
