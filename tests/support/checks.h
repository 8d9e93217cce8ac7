#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "base/error.h"

namespace lockstep {

using testing::AllOf;
using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// The message of the error that `action` throws, which must lead to `code`.
std::string error_of(const std::function<void()>& action, ExitCode code = ExitCode::kBadInput);

std::string read_file(const std::string& path);
/// Returns `path`.
std::string write_file(const std::string& path, std::string_view content);
/// Flips one bit of the byte in the middle.
void damage_file(const std::string& path);

}  // namespace lockstep
