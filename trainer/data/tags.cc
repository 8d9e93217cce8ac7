#include "trainer/data/tags.h"

#include <algorithm>
#include <optional>

#include "base/hash.h"
#include "trainer/data/batch.h"
#include "trainer/data/formats/column_names.h"

namespace lockstep::data {
namespace {

constexpr int kPlaceBits = 3;
constexpr int kTypeBits = 27;

std::optional<Tag::Place> place_by_prefix(std::string_view tag) {
  using enum Tag::Place;
  if (tag == "O" || tag == "o") return kOutside;
  if (tag.empty() || (tag.size() > 1 && tag[1] != '-' && tag[1] != '_')) return std::nullopt;
  switch (tag[0] | 0x20) {
    case 'b': return kBegin;
    case 'i': return kInside;
    case 'e':
    case 'l': return kEnd;
    case 's':
    case 'u': return kSingle;
    default: return std::nullopt;
  }
}

bool continues(Tag before, Tag tag) {
  using enum Tag::Place;
  return (before.place == kBegin || before.place == kInside) &&
         (tag.place == kInside || tag.place == kEnd) && before.type == tag.type;
}

}  // namespace

Tag Tag::of(std::string_view name) {
  return {place_by_prefix(name).value_or(Place::kInside),
          static_cast<int32_t>(hash(fold_name(entity_type(name))) % (1 << kTypeBits))};
}

int32_t Tag::as_unknown_label() const {
  return kNoLabel - 1 - (type << kPlaceBits | static_cast<int32_t>(place));
}

Tag Tag::of_unknown_label(int32_t label) {
  const int32_t bits = kNoLabel - 1 - label;
  return {static_cast<Place>(bits % (1 << kPlaceBits)), bits >> kPlaceBits};
}

std::string_view entity_type(std::string_view tag) {
  return place_by_prefix(tag) ? tag.substr(std::min<size_t>(tag.size(), 2)) : tag;
}

std::vector<Tag> entity_tags(const google::protobuf::RepeatedPtrField<std::string>& labels) {
  std::vector<Tag> tags;
  bool have_prefixes = true;
  for (const std::string& label : labels) {
    tags.push_back(Tag::of(label));
    have_prefixes &= place_by_prefix(label).has_value();
  }
  const bool has_outside = std::ranges::count(tags, Tag::Place::kOutside, &Tag::place) > 0;
  return have_prefixes || has_outside ? tags : std::vector<Tag>();
}

std::vector<Entity> find_entities(std::span<const Tag> tags) {
  std::vector<Entity> entities;
  for (int64_t i = 0; i < std::ssize(tags); ++i) {
    if (i > 0 && continues(tags[i - 1], tags[i])) {
      ++entities.back().end;
    } else if (tags[i].place != Tag::Place::kOutside) {
      entities.push_back({i, i + 1, tags[i].type});
    }
  }
  return entities;
}

}  // namespace lockstep::data
