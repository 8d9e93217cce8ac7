#include "trainer/graph/attributes.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace lockstep {

bool Attribute::operator==(const Attribute& other) const {
  if (name != other.name) return false;
  const auto* mine = std::get_if<double>(&value);
  const auto* theirs = std::get_if<double>(&other.value);
  if (mine == nullptr || theirs == nullptr) return value == other.value;
  return std::bit_cast<uint64_t>(*mine) == std::bit_cast<uint64_t>(*theirs);
}

std::string to_string(const AttributeValue& value) {
  if (const auto* number = std::get_if<double>(&value)) {
    const auto narrow = static_cast<float>(*number);
    if (narrow == *number) return fmt::format("{}", narrow);  // 0.1, not 0.10000000149011612.
  }
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

size_t index_of_name(std::string_view name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError("{} is unknown; {}", quote(name), suggest(name, names));
  return found - names.begin();
}

}  // namespace lockstep
