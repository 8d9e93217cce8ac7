#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.h"

// An op lists its attributes once, as (name, member) pairs:
//
//   static constexpr auto attributes = std::tuple{AttributeField{"rate", &Dropout::rate}};
//
// Equality, printing and serialisation all derive from that list. A member may be a bool, an
// integer, a float, a string, or an enum for which `names_of(Enum)` gives the names in order.

namespace lockstep {

template <class MemberPointer>
struct AttributeField {
  constexpr AttributeField(const char* its_name, MemberPointer its_member)
      : name(its_name), member(its_member) {}
  const char* name;
  MemberPointer member;
};

using AttributeValue = std::variant<bool, int64_t, double, std::string>;

struct Attribute {
  std::string name;
  AttributeValue value;

  /// Floats compare by their bits, so that 0 differs from -0 and a NaN equals itself.
  bool operator==(const Attribute& other) const;
};

using Attributes = std::vector<Attribute>;

std::string to_string(const AttributeValue& value);

/// The index of `name`. Throws an InputError that suggests one of `names` if it is not there.
size_t index_of_name(std::string_view name, const std::vector<std::string>& names);

template <class Enum>
Enum parse_enum(std::string_view name) {
  const auto names = names_of(Enum{});
  return static_cast<Enum>(index_of_name(name, {names.begin(), names.end()}));
}

template <class T>
AttributeValue to_attribute(const T& member) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(names_of(member).at(static_cast<size_t>(member)));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<double>(member);
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return static_cast<int64_t>(member);
  } else {
    return member;
  }
}

template <class T>
void assign_attribute(T& member, const Attribute& attribute) {
  if (attribute.value.index() != to_attribute(member).index()) {
    throw InputError("{} cannot be {}", attribute.name, to_string(attribute.value));
  }
  if constexpr (std::is_enum_v<T>) {
    member = parse_enum<T>(std::get<std::string>(attribute.value));
  } else if constexpr (std::is_floating_point_v<T>) {
    member = static_cast<T>(std::get<double>(attribute.value));
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    member = static_cast<T>(std::get<int64_t>(attribute.value));
  } else {
    member = std::get<T>(attribute.value);
  }
}

/// Calls `visit(name, member)` for each attribute that the op lists.
template <class Definition, class Visit>
void for_each_attribute(Definition& op, const Visit& visit) {
  if constexpr (requires { Definition::attributes; }) {
    std::apply([&](const auto&... listed) { (visit(listed.name, op.*listed.member), ...); },
               Definition::attributes);
  }
}

template <class Definition>
Attributes attributes_of(const Definition& op) {
  Attributes all;
  for_each_attribute(op, [&](const char* name, const auto& member) {
    all.push_back({name, to_attribute(member)});
  });
  return all;
}

/// Attributes that are not given keep their defaults. Throws an InputError for an unknown one.
template <class Definition>
Definition with_attributes(const Attributes& given) {
  Definition op;
  std::vector<std::string> names;
  for_each_attribute(op,
                     [&](const char* name, const auto& /*member*/) { names.emplace_back(name); });
  for (const Attribute& attribute : given) {
    index_of_name(attribute.name, names);
    for_each_attribute(op, [&](const char* name, auto& member) {
      if (attribute.name == name) assign_attribute(member, attribute);
    });
  }
  return op;
}

}  // namespace lockstep
