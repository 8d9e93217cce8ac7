#include "trainer/parquet/text_column.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/type.h>
#include <arrow/util/decimal.h>

#include <array>
#include <charconv>
#include <cmath>
#include <functional>

#include "trainer/parquet/results.h"

namespace lockstep::parquet_module {
namespace {

using arrow::Type;
using ArrayPointer = std::shared_ptr<arrow::Array>;
using Kind = LockstepParquetColumn::Kind;

/// Appends the value at an index, which is not null. Returns false, and appends nothing, for NaN.
using Speller = std::function<bool(int64_t, std::string&)>;

bool is_uuid(const arrow::DataType& type) {
  return type.id() == Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.uuid";
}

/// The type that holds the values of a dictionary or an extension.
const arrow::DataType& plain_type(const arrow::DataType& type) {
  if (type.id() == Type::DICTIONARY) {
    return plain_type(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  if (type.id() != Type::EXTENSION || is_uuid(type)) {
    return type;  // NOLINT(bugprone-return-const-ref-from-parameter): Arrow owns every type.
  }
  return plain_type(*static_cast<const arrow::ExtensionType&>(type).storage_type());
}

bool is_any_list(Type::type id) { return arrow::is_list(id) || arrow::is_list_view(id); }

Kind kind_of_value(const arrow::DataType& type) {
  const Type::type id = type.id();
  if (arrow::is_floating(id) || arrow::is_decimal(id)) return Kind::kFractions;
  const bool is_text = id == Type::NA || id == Type::BOOL || arrow::is_integer(id) ||
                       arrow::is_string(id) || id == Type::STRING_VIEW || arrow::is_date(id) ||
                       arrow::is_time(id) || id == Type::TIMESTAMP || is_uuid(type);
  return is_text ? Kind::kText : Kind::kUnreadable;
}

template <class Array = arrow::Array>
std::shared_ptr<Array> cast(const arrow::Array& array, const arrow::TypeHolder& type) {
  arrow::compute::ExecContext context(arrow::system_memory_pool());
  return std::static_pointer_cast<Array>(
      value_of(arrow::compute::Cast(array, type, arrow::compute::CastOptions::Safe(), &context)));
}

/// The same values, in their `plain_type`.
ArrayPointer plain_array(const ArrayPointer& array) {
  if (array->type_id() == Type::DICTIONARY) {
    return plain_array(
        cast(*array, static_cast<const arrow::DictionaryType&>(*array->type()).value_type()));
  }
  if (array->type_id() != Type::EXTENSION || is_uuid(*array->type())) return array;
  return plain_array(static_cast<const arrow::ExtensionArray&>(*array).storage());
}

/// The fewest digits that give the number back, laid out as in 17.0, 0.0001, 1e-05 and 1e+16.
template <class Float>
bool append_float(Float number, std::string& text) {
  if (std::isnan(number)) return false;
  if (std::signbit(number)) text += '-';
  if (std::isinf(number)) {
    text += "Infinity";
    return true;
  }
  std::array<char, 32> buffer{};
  char* const end =
      std::to_chars(buffer.begin(), buffer.end(), std::abs(number), std::chars_format::scientific)
          .ptr;
  const std::string_view scientific(buffer.data(), end);
  const size_t mark = scientific.find('e');
  const int exponent = std::atoi(&buffer[mark + 1]);
  if (exponent < -4 || exponent >= 16) {
    text += scientific;
    return true;
  }
  std::string digits(scientific.substr(0, mark));
  std::erase(digits, '.');
  if (exponent < 0) digits.insert(0, -exponent, '0');
  const size_t whole = std::max(exponent, 0) + 1;
  if (digits.size() <= whole) digits.resize(whole + 1, '0');
  text.append(digits, 0, whole).append(".").append(digits, whole);
  return true;
}

template <class Array>
Speller float_speller(const std::shared_ptr<Array>& numbers) {
  return [numbers](int64_t i, std::string& text) { return append_float(numbers->Value(i), text); };
}

/// With all the digits of its scale, and never an exponent.
Speller decimal_speller(const arrow::Array& array) {
  const int scale = static_cast<const arrow::DecimalType&>(*array.type()).scale();
  const auto wide = cast<arrow::Decimal256Array>(
      array, value_of(arrow::Decimal256Type::Make(arrow::Decimal256Type::kMaxPrecision, scale)));
  return [wide, scale](int64_t i, std::string& text) {
    std::string digits = arrow::Decimal256(wide->GetValue(i)).ToIntegerString();
    if (digits.starts_with('-')) {
      text += '-';
      digits.erase(0, 1);
    }
    if (std::ssize(digits) <= scale) digits.insert(0, scale + 1 - digits.size(), '0');
    if (scale > 0) digits.insert(digits.size() - scale, 1, '.');
    text += digits;
    return true;
  };
}

Speller uuid_speller(const arrow::Array& array) {
  const auto ids = std::static_pointer_cast<arrow::FixedSizeBinaryArray>(
      static_cast<const arrow::ExtensionArray&>(array).storage());
  return [ids](int64_t i, std::string& text) {
    constexpr std::string_view kHex = "0123456789abcdef";
    for (int place = 0; const unsigned char byte : ids->GetView(i)) {
      if (place == 4 || place == 6 || place == 8 || place == 10) text += '-';
      text += {kHex[byte / 16], kHex[byte % 16]};
      ++place;
    }
    return true;
  };
}

/// Arrow's "2024-01-31 09:30:00.250+0100" becomes "2024-01-31T09:30:00.250000+01:00". So the
/// text does not depend on the unit that a writer chose.
void append_clock(std::string_view clock, std::string& text) {
  if (clock.starts_with('<')) {  // "<value out of range: 17>"
    text += clock;
    return;
  }
  const size_t colon = clock.find(':');
  const size_t zone = std::min(clock.find_first_of("+-Z", colon), clock.size());
  const size_t point = std::min(clock.find('.'), zone);
  for (const char c : clock.substr(0, point)) text += c == ' ' ? 'T' : c;
  std::string fraction(clock.substr(point, zone - point));
  if (const size_t last = fraction.find_last_not_of(".0"); last != std::string::npos) {
    fraction.resize(last <= 6 ? 7 : 10, '0');
    text += fraction;
  }
  std::string offset(clock.substr(zone));
  if (offset.size() == 5) offset.insert(3, 1, ':');
  text += offset == "Z" ? "+00:00" : offset;
}

Speller clock_speller(ArrayPointer array) {
  std::string_view suffix;
  // Most zones are this one, which should not need the host's table of them.
  if (const auto* type = dynamic_cast<const arrow::TimestampType*>(array->type().get());
      type != nullptr && type->timezone() == "UTC") {
    array = value_of(array->View(arrow::timestamp(type->unit())));
    suffix = "+00:00";
  }
  const auto clocks = cast<arrow::LargeStringArray>(*array, arrow::large_utf8());
  return [clocks, suffix](int64_t i, std::string& text) {
    append_clock(clocks->GetView(i), text);
    text += suffix;
    return true;
  };
}

Speller speller_of(const ArrayPointer& array) {
  const Type::type id = array->type_id();
  if (id == Type::DOUBLE) return float_speller(std::static_pointer_cast<arrow::DoubleArray>(array));
  if (arrow::is_floating(id))
    return float_speller(cast<arrow::FloatArray>(*array, arrow::float32()));
  if (arrow::is_decimal(id)) return decimal_speller(*array);
  if (arrow::is_time(id) || id == Type::TIMESTAMP) return clock_speller(array);
  if (is_uuid(*array->type())) return uuid_speller(*array);
  const auto strings = cast<arrow::LargeStringArray>(*array, arrow::large_utf8());
  return [strings](int64_t i, std::string& text) {
    text += strings->GetView(i);
    return true;
  };
}

}  // namespace

Kind kind_of(const arrow::DataType& type) {
  const arrow::DataType& plain = plain_type(type);
  if (plain.id() == Type::STRUCT) return Kind::kStruct;
  return kind_of_value(is_any_list(plain.id()) ? plain_type(*plain.field(0)->type()) : plain);
}

void TextColumn::assign(const ArrayPointer& array) {
  row_starts_.assign(1, 0);
  value_starts_.assign(1, 0);
  text_.clear();
  const ArrayPointer plain = plain_array(array);
  switch (plain->type_id()) {
    case Type::LIST: add_lists<arrow::ListArray>(*plain); return;
    case Type::LARGE_LIST: add_lists<arrow::LargeListArray>(*plain); return;
    case Type::FIXED_SIZE_LIST: add_lists<arrow::FixedSizeListArray>(*plain); return;
    case Type::LIST_VIEW: add_lists<arrow::ListViewArray>(*plain); return;
    case Type::LARGE_LIST_VIEW: add_lists<arrow::LargeListViewArray>(*plain); return;
    default: break;
  }
  const Speller spell = speller_of(plain);
  for (int64_t row = 0; row < plain->length(); ++row) {
    if (plain->IsValid(row) && spell(row, text_)) end_value();
    end_row();
  }
}

template <class List>
void TextColumn::add_lists(const arrow::Array& array) {
  const auto& lists = static_cast<const List&>(array);
  const ArrayPointer items = plain_array(lists.values());
  const Speller spell = speller_of(items);
  for (int64_t row = 0; row < lists.length(); ++row) {
    const int64_t first = lists.value_offset(row);
    const int64_t count = lists.IsValid(row) ? lists.value_length(row) : 0;
    if (count > 0 && (first < 0 || first + count > items->length())) {
      throw std::runtime_error("a list has more items than are stored");
    }
    for (int64_t item = first; item < first + count; ++item) {
      if (items->IsValid(item)) spell(item, text_);
      end_value();
    }
    end_row();
  }
}

void TextColumn::end_value() { value_starts_.push_back(std::ssize(text_)); }

void TextColumn::end_row() { row_starts_.push_back(std::ssize(value_starts_) - 1); }

}  // namespace lockstep::parquet_module
