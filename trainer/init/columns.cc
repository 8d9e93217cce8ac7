#include "trainer/init/columns.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <random>
#include <set>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/dates.h"
#include "trainer/data/numbers.h"

namespace lockstep::init {
namespace {

using config::Data;
using data::Cell;
using data::Notation;

/// In lower case, and at least one.
std::vector<std::string> words_of_name(std::string_view name) {
  static const RE2 boundary("([a-z])([A-Z])|[^\\pL\\d]");
  std::string spaced(name);
  RE2::GlobalReplace(&spaced, boundary, R"(\1 \2)");
  return trim(spaced).empty() ? std::vector<std::string>(1) : split_list(ascii_lower(spaced), ' ');
}

bool name_has(std::string_view name, std::string_view words) {
  return std::ranges::any_of(words_of_name(name),
                             [&](const auto& word) { return is_among(word, words); });
}

bool names_ids(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  return name_ends_in(
             name, "id ids idx uid iid uuid guid key code zip zipcode postcode sku isbn asin nr") ||
         is_among(words[0], "id unnamed rowid userid customerid itemid movieid productid bookid") ||
         (words.size() == 1 &&
          is_among(words[0], "index row no user customer reviewer item movie book history"));
}

/// As the columns of a table without a header are.
bool is_numbered(std::string_view name) {
  return name.starts_with('c') && parse_integer(name.substr(1));
}

/// Tests that are too slow for all cells get so many, which tell a share to within a few per cent.
constexpr int64_t kTried = 200;

template <class Item>
std::vector<Item> some_of(const std::vector<Item>& items) {
  std::vector<Item> chosen;
  std::ranges::sample(items, std::back_inserter(chosen), kTried, std::minstd_rand(1));
  return chosen;
}

/// What speaks for each value of a setting that has two.
using Evidence = std::map<bool, std::string>;

/// Reads the cells that have one of the `marks` under both values of a setting. Those that can be
/// read under one alone are `proof`. Returns one that has two meanings, if there is any.
std::string read_both_ways(const SampledColumn& column, std::string_view marks, const auto& read,
                           Evidence& proof) {
  std::vector<std::string_view> marked;
  for (const Cell& cell : column.cells) {
    for (const std::string& value : cell) {
      if (value.find_first_of(marks) != std::string::npos) marked.push_back(value);
    }
  }
  std::map<bool, std::vector<std::string_view>> only;
  std::string ambiguous;
  int64_t strays = most_strays(std::min<int64_t>(std::ssize(marked), kTried));
  for (const std::string_view text : some_of(marked)) {
    const auto if_false = read(text, false);
    const auto if_true = read(text, true);
    if (if_false && if_true && if_false != if_true) ambiguous = text;
    if (if_false.has_value() != if_true.has_value()) only[if_true.has_value()].push_back(text);
    // The column is something else, as "3,7" is a list if "3,7,9" is there too.
    const bool has_digits = text.find_first_of("0123456789") != std::string_view::npos;
    if (!if_false && !if_true && has_digits && --strays < 0) return "";
  }
  for (const bool value : {false, true}) {
    if (std::ssize(only[value]) < std::max<int64_t>(std::ssize(only[!value]) / 20, 1)) continue;
    proof.emplace(value, fmt::format("{} in {}", quote(only[value][0]), quote(column.name)));
  }
  return ambiguous;
}

/// `advice` says which field to give.
bool verdict(const Evidence& evidence, const std::string& ambiguous, std::string_view advice) {
  if (evidence.size() == 1) return evidence.begin()->first;
  if (evidence.empty()) throw InputError("{} can be read in two ways; add {}", ambiguous, advice);
  throw InputError("{} speaks for one spelling, and {} for the other; add {}", evidence.at(false),
                   evidence.at(true), advice);
}

/// Whether a number such as 4,123 suggests that commas are decimal. Its mark groups digits if
/// several numbers such as 812 stand beside it, as they hardly would beside three decimals.
std::optional<bool> hint_of(const std::string& number, const SampledColumn& column) {
  const bool has_point = number.find('.') != std::string::npos;
  const int64_t hundreds = std::ranges::count_if(column.cells, [](const Cell& cell) {
    const std::string text = cell.empty() ? "" : cell[0];
    return text.find_first_of(".,") == std::string::npos &&
           std::ranges::count_if(text, [](char c) { return c >= '0' && c <= '9'; }) == 3;
  });
  if (hundreds > most_strays(std::ssize(column.cells))) return has_point;
  // A currency follows the number where the comma is decimal.
  if (number.find_last_of("0123456789%)") + 1 < number.size()) return true;
  if (data::as_number(number, Notation::kUnsettled)) return false;
  return {};
}

void settle_decimal_comma(const Sample& sample, const Layout& layout, Proposal& proposal) {
  const auto read = [](std::string_view text, bool comma) {
    return data::as_number(text, comma ? Notation::kComma : Notation::kPoint);
  };
  const auto needs_setting = [&](const Cell& cell) {
    return cell.size() == 1 && cell[0].find(',') != std::string::npos &&
           (read(cell[0], false) || read(cell[0], true));
  };
  // The rows outside the sample may need it.
  bool is_needed = sample.scale > 1;
  Evidence proof;
  Evidence hints;
  std::string ambiguous;
  for (const SampledColumn& column : sample.columns) {
    is_needed = is_needed || std::ranges::any_of(column.cells, needs_setting);
    const std::string number = read_both_ways(column, ".,", read, proof);
    if (number.empty()) continue;
    ambiguous = fmt::format("{} in {}", quote(number), quote(column.name));
    const std::optional<bool> has_commas = hint_of(number, column);
    // To take a plain 1.234 for a thousand needs the delimiter's word too, or its objection.
    const bool is_bold = has_commas == true && parse_decimal(number) && layout.delimiter != ',' &&
                         layout.delimiter != ';';
    if (has_commas && !is_bold) hints.emplace(*has_commas, ambiguous);
  }
  if (!ambiguous.empty() || sample.scale > 1) {
    // Spreadsheets take the semicolon where the comma is decimal.
    if (layout.delimiter == ',') hints.emplace(false, "the comma between cells");
    if (layout.delimiter == ';') hints.emplace(true, "the semicolon between cells");
  }
  if (proof.empty() && hints.empty() && ambiguous.empty()) return;
  const bool has_commas = verdict(proof.empty() ? hints : proof, ambiguous,
                                  "data.decimal_comma=false for 1,234.5 or true for 1.234,5");
  if (!has_commas && !is_needed && !proof.empty()) return;
  proposal.job.mutable_data()->set_decimal_comma(has_commas);
  proposal.tell("data.decimal_comma", "Numbers are read as in {}.",
                has_commas ? "1.234,5" : "1,234.5");
}

void settle_date_order(const Sample& sample, Proposal& proposal) {
  const auto read = [](std::string_view text, bool day_first) {
    return data::as_moment(text, day_first ? Data::DAY_FIRST : Data::MONTH_FIRST);
  };
  Evidence proof;
  std::string ambiguous;
  for (const SampledColumn& column : sample.columns) {
    const std::string date = read_both_ways(column, "/-.", read, proof);
    if (date.empty() || data::as_moment(date, std::nullopt)) continue;
    ambiguous = fmt::format("{} in {}", quote(date), quote(column.name));
  }
  if (proof.empty() && ambiguous.empty()) return;
  const bool day_first = verdict(proof, ambiguous, "data.date_order=DAY_FIRST or MONTH_FIRST");
  proposal.job.mutable_data()->set_date_order(day_first ? Data::DAY_FIRST : Data::MONTH_FIRST);
  proposal.tell("data.date_order", "Dates have the {} first.", day_first ? "day" : "month");
}

bool is_filled(const Cell& cell) {
  return (cell.size() == 1 && std::isdigit(static_cast<unsigned char>(cell[0][0])) != 0) ||
         !std::ranges::all_of(cell, data::is_missing);
}

/// Amounts are numbers, perhaps with a few kinds of units, or of words in their place.
void read_amounts(Notation notation, Column& column) {
  static const RE2 with_unit(R"([<>~]? ?(\p{Sc}?-?\d(?:[\d.,]*\d)?)(\D{0,12}|\D{0,3}m[23]))");
  constexpr size_t kFewKinds = 6;
  std::set<std::string> kinds;
  std::vector<double> amounts;
  for (size_t plain = 0; const Cell& cell : column.cells) {
    if (cell.size() > 1 || kinds.size() > kFewKinds + plain / 20) return;
    std::optional<double> amount = cell.empty() ? std::nullopt : data::as_number(cell[0], notation);
    plain += amount ? 1 : 0;
    if (!amount && is_filled(cell)) {
      if (kinds.empty()) column.example = cell[0];
      std::string digits;
      std::string unit;
      if (RE2::FullMatch(cell[0], with_unit, &digits, &unit)) {
        amount = data::as_number(digits, Notation::kPoint);
        if (!amount) amount = data::as_number(digits, Notation::kComma);
      }
      ++(amount ? column.with_units : column.words);
      kinds.insert(amount ? unit : cell[0]);
    }
    amounts.push_back(amount.value_or(NAN));
    column.is_whole &= !amount || amounts.back() == std::floor(amounts.back());
  }
  if (column.words == column.filled || column.distinct <= 2 * std::ssize(kinds)) return;
  column.amounts = std::move(amounts);
}

bool is_phrase(const std::string& text) {
  // From U+0800 on, where the scripts without spaces are, a character starts with such a byte.
  const auto starts_wide_character = [](unsigned char byte) { return byte >= 0xE0; };
  return text.find_first_of(" \n") != std::string::npos ||
         text.find("\xC2\xA0") != std::string::npos ||
         std::ranges::count_if(text, starts_wide_character) >= 4;
}

/// Gives a column its role.
class Judge {
 public:
  Judge(Column& column, const std::vector<Cell>& cells, double scale, const Data& settings)
      : column_(column), cells_(cells), scale_(scale), settings_(settings) {}

  Role role() {
    if (column_.filled < 2) return leave_out(cells_.empty() ? "empty" : "a value in only one row");
    if (column_.distinct == 1 && column_.filled == std::ssize(column_.cells)) {
      return leave_out("the same in every row");
    }
    const int64_t unread = column_.with_units + column_.words;
    const bool has_amounts = !column_.amounts.empty();
    // Rows are skipped for a stray word only if the numbers are too varied to be categories.
    const bool is_skipped =
        column_.is_numeric() || unread <= std::min(settings_.max_bad_rows(), column_.filled / 2);
    if (has_amounts && (unread == 0 || (is_skipped && column_.is_varied()))) return of_numbers();
    const double dates = share([&](const std::string& text) {
      return !parse_integer(text) && data::as_moment(text, data::date_order_of(settings_));
    });
    if (dates >= kNearlyAll) return Role::kDate;
    // Among other values, the pieces of a date still tell something.
    if (dates > 0.5 && column_.is_varied()) return Role::kText;
    if (const std::optional<Role> role = of_number_lists()) return *role;
    column_.is_unreadable = has_amounts && column_.is_varied() && !has_ids();
    if (column_.is_unreadable) return leave_out("numbers with units, or with words among them");
    return has_amounts || is_slot() ? Role::kCategory : of_words();
  }

 private:
  static constexpr double kNearlyAll = 0.95;
  static constexpr std::string_view kRowId = "another value in every row, like a row's id";

  Role leave_out(std::string_view reason) {
    column_.reason = reason;
    return Role::kLeftOut;
  }

  /// Of the cells whose first value passes the test.
  double share(const auto& test) const {
    const auto count = std::ranges::count_if(cells_, [&](const Cell& c) { return test(c[0]); });
    return static_cast<double>(count) / static_cast<double>(cells_.size());
  }

  bool is_slot() const { return settings_.format() == Data::SLOTS; }
  bool has_ids() const { return is_slot() || names_ids(column_.name); }

  /// In a sample, only the lack of any repeat tells a row's id from one among millions of users.
  Role category_unless_unique() {
    const int64_t repeats = column_.filled - column_.distinct;
    const bool is_unique = repeats <= (scale_ > 1 ? 0 : most_strays(column_.filled) - 1) &&
                           column_.filled >= (names_ids(column_.name) ? 4 : 20);
    return is_unique && !is_slot() ? leave_out(kRowId) : Role::kCategory;
  }

  /// Such as 20240131, seconds since 1970, or a spreadsheet's count of days.
  bool counts_time() const {
    const bool is_named_date = name_has(column_.name, "date day dob birthday");
    const auto is_moment = [&](const std::string& text) {
      const auto moment = data::as_moment(text, std::nullopt);
      const int year = moment && moment->date ? static_cast<int>(moment->date->year()) : 0;
      return is_named_date ? year != 0 : year >= 1990 && year <= 2040;
    };
    return (is_named_date || is_numbered(column_.name) ||
            name_has(column_.name, "time timestamp datetime ts created updated at")) &&
           share(is_moment) == 1;
  }

  Role of_numbers() {
    if (counts_time()) return Role::kDate;
    std::vector<double> sizes;
    for (const double amount : column_.amounts) {
      if (!std::isnan(amount)) sizes.push_back(std::abs(amount));
    }
    const auto [least, most] = std::ranges::minmax(sizes);
    const auto is_padded = [](const std::string& text) {
      return text.size() > 3 && text[0] == '0' && parse_integer(text);
    };
    // Some rows may have been deleted since they were numbered.
    const double span = (sizes.size() >= 50 ? 1.5 : 1) * scale_ * column_.cells.size();
    if (column_.is_whole && column_.distinct >= std::max<int64_t>(column_.filled, 5) &&
        most - least < span) {
      column_.is_serial = !has_ids();
      return leave_out(kRowId);
    }
    // Amounts are hardly ever as large as hashes are, and have no leading zeros.
    if (column_.is_whole && (has_ids() || most > 1e15 || share(is_padded) > 0)) {
      return category_unless_unique();
    }
    // All that varies is whether it is there.
    if (column_.distinct <= 2 && column_.filled < std::ssize(column_.cells) && least == most) {
      return Role::kCategory;
    }
    // Ratings and clicks come in narrow tables, with ids that recur.
    if (column_.is_whole && is_numbered(column_.name) && settings_.columns_size() <= 8 &&
        column_.distinct > kMostGrades && 2 * column_.distinct <= column_.filled) {
      return Role::kIdOrNumber;
    }
    std::ranges::nth_element(sizes, sizes.begin() + std::ssize(sizes) / 2);
    return most > std::max(100.0, 20 * sizes[sizes.size() / 2]) ? Role::kLongTail : Role::kNumber;
  }

  /// The first of `candidates` that a fair share of the cells hold.
  Role list_separated_by(std::string_view candidates) {
    for (const char mark : candidates) {
      if (share([&](const auto& text) { return text.find(mark) != text.npos; }) < 0.2) continue;
      column_.separator += mark;
      break;
    }
    return Role::kCategory;
  }

  std::optional<Role> of_number_lists() {
    const Notation notation = data::notation_of(settings_);
    std::vector<size_t> sizes;
    bool is_whole = true;
    const auto is_number = [&](std::string_view item) {
      const std::optional<double> number = data::as_number(item, notation);
      is_whole &= !number || *number == std::floor(*number);
      return number || data::is_missing(item);
    };
    for (const Cell& cell : cells_) {
      std::vector<std::string_view> items(cell.begin(), cell.end());
      if (cell.size() == 1) items = data::split_numbers(cell[0], notation);
      if (std::ranges::all_of(items, is_number)) sizes.push_back(items.size());
    }
    std::ranges::sort(sizes);
    if (sizes.size() < kNearlyAll * cells_.size() || sizes.back() < 2) return {};
    column_.list_size = sizes[sizes.size() / 2];
    const auto others = std::ssize(cells_) - std::ranges::count(sizes, column_.list_size);
    if (is_whole && (others > 0 || has_ids())) return list_separated_by("|;, ");
    if (column_.list_size > 1 && others <= most_strays(std::ssize(cells_))) return Role::kVector;
    return leave_out("lists of fractions that vary in length");
  }

  Role of_words() {
    // Phrases that recur are categories, if they are no more than the names of countries.
    const bool is_varied = 2 * column_.distinct > column_.filled || column_.distinct > 250;
    const double phrases = share(is_phrase);
    // Addresses, paths and durations are too varied for ids, but their pieces recur.
    const auto has_pieces = [](const std::string& text) {
      return text.find_first_of("/:") != std::string::npos;
    };
    if (names_text(column_.name) || (is_varied && phrases >= 0.3) ||
        (2 * column_.distinct > column_.filled && share(has_pieces) >= kNearlyAll)) {
      return Role::kText;
    }
    const bool has_arrays = std::ranges::any_of(cells_, [](auto& cell) { return cell.size() > 1; });
    if (!has_arrays) list_separated_by(phrases > 0 ? "|" : "|;,");
    return has_arrays || !column_.separator.empty() ? Role::kCategory : category_unless_unique();
  }

  Column& column_;
  /// Some of those that are filled.
  const std::vector<Cell>& cells_;
  double scale_;
  const Data& settings_;
};

}  // namespace

bool is_among(const std::string& word, std::string_view words) {
  return word.find(' ') == std::string::npos &&
         fmt::format(" {} ", words).find(' ' + word + ' ') != std::string::npos;
}

bool name_ends_in(std::string_view name, std::string_view words) {
  return is_among(words_of_name(name).back(), words);
}

int label_likeness(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  const std::string& last = words.back();
  if (words.size() == 1 && is_among(last, "label labels target y")) return 3;
  constexpr std::string_view kOutcomes =
      "class outcome sentiment polarity intent click clicked spam fraud churn churned survived "
      "converted diagnosis";
  const bool is_outcome = is_among(last, kOutcomes) && (words.size() == 1 || words[0] == "is");
  if (is_outcome || is_among(last, "label target sentiment") || words[0] == "label") return 2;
  return is_among(last, "category topic rating stars score price species quality") ? 1 : 0;
}

bool names_measure(std::string_view name) {
  return name_has(name,
                  "year month week day hour minute time age size area length width height weight "
                  "depth distance speed temperature amount price cost income count score");
}

bool names_text(std::string_view name) {
  return name_ends_in(name,
                      "text sentence message review comment tweet question query body description");
}

bool is_usual_name(std::string_view cell) {
  return cell.find_first_of(" 0123456789") == std::string_view::npos &&
         (label_likeness(cell) > 0 || names_text(cell));
}

bool settle_spellings(const Sample& sample, const Layout& layout, Proposal& proposal) {
  const size_t notes = proposal.notes.size();
  if (!proposal.job.data().has_decimal_comma()) settle_decimal_comma(sample, layout, proposal);
  if (!proposal.job.data().has_date_order()) settle_date_order(sample, proposal);
  return proposal.notes.size() > notes;
}

int64_t count_lists(const Column& column) {
  return std::ranges::count_if(column.cells, [](auto& cell) { return cell.size() > 1; });
}

bool names_rater(std::string_view name) {
  return name_has(name, "user userid uid customer customerid reviewer reader member rater");
}

bool are_ratings(const Column& label, const std::vector<Column>& columns) {
  if (!name_ends_in(label.name, "rating ratings stars score") || !label.is_numeric() ||
      label.distinct < 3)
    return false;
  int ids = 0;
  int raters = 0;
  for (const Column& column : columns) {
    if (column.name == label.name || column.role == Role::kDate || column.role == Role::kLeftOut)
      continue;
    if (column.role != Role::kCategory || !column.is_varied() || !column.separator.empty() ||
        count_lists(column) > 0)
      return false;
    ++ids;
    raters += names_rater(column.name) ? 1 : 0;
  }
  return ids == 2 && raters > 0;
}

std::vector<Column> study_columns(const Sample& sample, const Data& settings) {
  std::vector<Column> columns;
  for (const SampledColumn& sampled : sample.columns) {
    Column& column = columns.emplace_back(Column{.name = sampled.name, .cells = sampled.cells});
    std::unordered_set<uint64_t> seen;
    std::vector<const Cell*> filled;
    for (const Cell& cell : column.cells) {
      uint64_t& key = column.keys.emplace_back();
      for (const std::string& value : cell) key = hash(value, key);
      if (!cell.empty()) seen.insert(key);
      if (is_filled(cell)) filled.push_back(&cell);
    }
    column.distinct = std::ssize(seen);
    column.filled = std::ssize(filled);
    read_amounts(data::notation_of(settings), column);
    std::vector<Cell> tried;
    for (const Cell* cell : some_of(filled)) tried.push_back(*cell);
    column.role = Judge(column, tried, sample.scale, settings).role();
  }
  return columns;
}

}  // namespace lockstep::init
