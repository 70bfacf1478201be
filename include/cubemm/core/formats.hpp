// The format table: how each type stores its elements and scales. docs/extending.md adds a row.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>

#include "cubemm/core/math.hpp"

namespace cubemm {

/// A row of kFormatTable. The numbers never change, so new types go last.
enum class DType : uint8_t {
  kE2M1,
  kE1M2,
  kE4M3,
  kE5M2,
  kMxInt8,
  kE8M0,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt32,
  kQ8_0,
  kGgufMxfp4,
};

/// Storage for 16-bit floats. Any type with the same bits can be viewed in their place.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

/// Consecutive elements along K that share one scale.
inline constexpr int kScaleBlock = 32;
// The e8m0 codes of 1 and of NaN.
inline constexpr int kScaleBias = 127;
inline constexpr int kNanScale = 255;

/// How a block's largest magnitude chooses its scale; docs/formats.md has the formulas.
enum class ScaleRounding : uint8_t { kFloor, kCeil, kRceil, kEven };

/// An element before scaling, as a small float. Integers fit the same description, as floats with
/// one exponent. Dense types give only their bits.
struct Element {
  int bits;
  int mantissa_bits = 0;
  int min_exponent = 0;  // of normal numbers
  int max_exponent = 0;
  int largest_code = 0;  // larger magnitudes are infinity or NaN
  bool has_infinity = false;
  bool twos_complement = false;
  /// The decoder of a 4-bit element: each code's value, in units.
  std::array<int8_t, 16> nibble_units{};

  constexpr int sign_bit() const { return 1 << (bits - 1); }
  /// Every value is a whole number of *units*, each worth 2 to this power.
  constexpr int unit_exponent() const { return min_exponent - mantissa_bits; }
  /// Whether every value, counted in units, fits an int8.
  constexpr bool is_integral() const { return bits == 4 || twos_complement; }

  /// The reference decoder, for elements that have scales.
  constexpr double value(uint8_t code) const {
    const double unit = 1.0 / (1 << -unit_exponent());
    if (bits == 4) return nibble_units[code % 16] * unit;
    if (twos_complement) return static_cast<int8_t>(code) * unit;
    const int magnitude = code & (sign_bit() - 1);
    const int doublings = std::max((magnitude >> mantissa_bits) - 1, 0);
    double size = (magnitude - (doublings << mantissa_bits)) * unit * (1 << doublings);
    if (magnitude > largest_code) {
      using Limits = std::numeric_limits<double>;
      size =
          has_infinity && magnitude == largest_code + 1 ? Limits::infinity() : Limits::quiet_NaN();
    }
    return (code & sign_bit()) != 0 ? -size : size;
  }

  bool operator==(const Element&) const = default;
};

inline constexpr Element kE2M1Element{
    4, 1, 0, 2, 0x7, false, false, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};
inline constexpr Element kE1M2Element{
    4, 2, 0, 0, 0x7, false, false, {0, 1, 2, 3, 4, 5, 6, 7, 0, -1, -2, -3, -4, -5, -6, -7}};
inline constexpr Element kE4M3Element{8, 3, -6, 8, 0x7e};
inline constexpr Element kE5M2Element{8, 2, -14, 15, 0x7b, /*has_infinity=*/true};
inline constexpr Element kMxInt8Element{8, 6, 0, 0, 0x7f, false, /*twos_complement=*/true};
inline constexpr Element kInt8Element{8, 6, 6, 6, 0x7f, false, /*twos_complement=*/true};

/// Where a format keeps its scales.
enum class ScaleLayout : uint8_t {
  kNone,
  /// In a view of their own. Two 4-bit elements share a byte, the even one in the low nibble.
  kMx,
  /// Before each block's elements. Byte j of a 4-bit block holds elements j and j + 16.
  kGguf,
};

struct Format {
  DType type;
  const char* name;  // as Python spells it
  Element element;
  ScaleLayout layout = ScaleLayout::kNone;
  DType scale = DType::kE8M0;  // or kFloat16, for integral elements

  // These follow from the rest.
  /// Of kScaleBlock elements, with the scale if it lies among them.
  int block_bytes = 4 * element.bits + (layout != ScaleLayout::kGguf ? 0
                                        : scale == DType::kE8M0      ? 1
                                                                     : 2);
  /// What a view steps by: a whole element, or a byte where there are scales.
  int unit_bytes = (element.bits + 7) / 8;
  int block_units = block_bytes / unit_bytes;
};

inline constexpr std::array kFormatTable{
    Format{DType::kE2M1, "mxfp4", kE2M1Element, ScaleLayout::kMx},
    Format{DType::kE1M2, "mxfp4_e1m2", kE1M2Element, ScaleLayout::kMx},
    Format{DType::kE4M3, "mxfp8", kE4M3Element, ScaleLayout::kMx},
    Format{DType::kE5M2, "mxfp8_e5m2", kE5M2Element, ScaleLayout::kMx},
    Format{DType::kMxInt8, "mxint8", kMxInt8Element, ScaleLayout::kMx},
    Format{DType::kE8M0, "e8m0", {8}},
    Format{DType::kFloat32, "float32", {32}},
    Format{DType::kFloat16, "float16", {16}},
    Format{DType::kBFloat16, "bfloat16", {16}},
    Format{DType::kInt8, "int8", {8}},
    Format{DType::kInt32, "int32", {32}},
    Format{DType::kQ8_0, "q8_0", kInt8Element, ScaleLayout::kGguf, DType::kFloat16},
    Format{DType::kGgufMxfp4, "gguf_mxfp4", kE2M1Element, ScaleLayout::kGguf},
};
inline constexpr int kDTypeCount = kFormatTable.size();
static_assert(
    [] {
      for (int row = 0; row < kDTypeCount; ++row) {
        if (kFormatTable[row].type != static_cast<DType>(row)) return false;
      }
      return true;
    }(),
    "kFormatTable follows the order of DType.");

/// A table with one entry for each type.
template <class Entry>
struct ByType {
  constexpr Entry& operator[](DType type) { return entries[static_cast<int>(type)]; }
  constexpr const Entry& operator[](DType type) const { return entries[static_cast<int>(type)]; }

  Entry entries[kDTypeCount]{};
};

constexpr const Format& format_of(DType type) { return kFormatTable[static_cast<size_t>(type)]; }
constexpr const Element& element_of(DType type) { return format_of(type).element; }
constexpr std::string_view name_of(DType type) { return format_of(type).name; }
constexpr int bit_width(DType type) { return element_of(type).bits; }

constexpr bool has_scales(DType type) { return format_of(type).layout != ScaleLayout::kNone; }
constexpr bool is_mx(DType type) { return format_of(type).layout == ScaleLayout::kMx; }
constexpr bool is_gguf(DType type) { return format_of(type).layout == ScaleLayout::kGguf; }
constexpr bool is_float(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
}

/// Of one block's scale, and 0 for dense types.
constexpr int scale_bytes(DType type) {
  return has_scales(type) ? bit_width(format_of(type).scale) / 8 : 0;
}

constexpr int64_t unit_bytes(DType type) { return format_of(type).unit_bytes; }

/// Bytes that `count` elements fill. GGUF formats come in whole blocks.
[[gnu::always_inline]] constexpr int64_t storage_bytes(DType type, int64_t count) {
  static_assert(kScaleBlock == 1 << 5);
  return (count * format_of(type).block_bytes + kScaleBlock - 1) >> 5;
}

constexpr int64_t block_count(int64_t k) { return ceil_div(k, kScaleBlock); }

/// The reference decoders: the value of an element code before scaling, and of an e8m0 code.
constexpr double element_value(DType type, uint8_t code) { return element_of(type).value(code); }
constexpr double scale_value(uint8_t code) {
  if (code == kNanScale) return std::numeric_limits<double>::quiet_NaN();
  return std::bit_cast<double>(static_cast<uint64_t>(code - kScaleBias + 1023) << 52);
}

}  // namespace cubemm
