#include "cubemm/core/formats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace cubemm {

namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

static_assert(std::ranges::all_of(kFormatTable,
                                  [](const Format& row) { return &format_of(row.type) == &row; }),
              "kFormatTable follows the order of DType.");

}  // namespace

double element_value(DType type, uint8_t code) {
  const Element& element = element_of(type);
  const double unit = std::ldexp(1.0, element.unit_exponent());
  if (element.bits == 4) return element.nibble_units.at(code % 16) * unit;
  if (element.twos_complement) return static_cast<int8_t>(code) * unit;
  const int magnitude = code & (element.sign_bit() - 1);
  const int doublings = std::max((magnitude >> element.mantissa_bits) - 1, 0);
  double value = std::ldexp((magnitude - (doublings << element.mantissa_bits)) * unit, doublings);
  if (magnitude > element.largest_code) {
    const bool infinite = element.has_infinity && magnitude == element.largest_code + 1;
    value = infinite ? std::numeric_limits<double>::infinity() : kNan;
  }
  return (code & element.sign_bit()) != 0 ? -value : value;
}

double scale_value(uint8_t code) {
  return code == kNanScale ? kNan : std::ldexp(1.0, code - kScaleBias);
}

}  // namespace cubemm
