#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The tags of words, and the entities that they mark.

namespace lockstep::data {

struct Tag {
  /// A word's place in its entity, by the tag's prefix: B, I, E or L, and S or U. A tag without one
  /// is kInside, so that a run of it is one entity, and `O` is kOutside.
  enum class Place { kOutside, kBegin, kInside, kEnd, kSingle };

  Place place = Place::kOutside;
  /// A hash of what follows the prefix.
  int32_t type = 0;

  static Tag of(std::string_view name);

  /// In a record, a tag that the model lacks is a number below kNoLabel, which keeps both members.
  int32_t as_unknown_label() const;
  static Tag of_unknown_label(int32_t label);
};

/// "PER" for "B-PER".
std::string_view entity_type(std::string_view tag);

/// One for each of a model's `labels`. Empty if they do not say what an entity is, as parts of
/// speech and numbers do not: none is `O`, and some lack a prefix.
std::vector<Tag> entity_tags(const google::protobuf::RepeatedPtrField<std::string>& labels);

/// The words from `begin` up to, and without, `end`.
struct Entity {
  int64_t begin = 0;
  int64_t end = 0;
  int32_t type = 0;

  auto operator<=>(const Entity&) const = default;
};

/// Those of one sentence, in order. As in conlleval and seqeval, an I- that continues nothing
/// starts one.
std::vector<Entity> find_entities(std::span<const Tag> tags);

}  // namespace lockstep::data
