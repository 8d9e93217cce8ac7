#pragma once

#include <google/protobuf/text_format.h>

#include <string>

#include "base/error.h"

namespace lockstep::launcher {

/// `message` as one line that TextFormat can parse, which a debug string is not from protobuf 30.
inline std::string to_line(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string line;
  if (!printer.PrintToString(message, &line)) throw RuntimeError("cannot print a message");
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

}  // namespace lockstep::launcher
