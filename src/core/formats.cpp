#include "cubemm/core/formats.hpp"

#include <cmath>
#include <limits>

namespace cubemm {

namespace {
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
}

std::string_view name_of(DType type) {
  if (is_mx(type)) return mx_format(type).name;
  constexpr std::array kOthers{"e8m0", "float32", "float16", "bfloat16", "int8", "int32"};
  return kOthers.at(static_cast<size_t>(type) - kMxFormats.size());
}

double element_value(DType type, uint8_t code) {
  const MxFormat& format = mx_format(type);
  if (format.twos_complement) return std::ldexp(static_cast<int8_t>(code), format.unit_exponent());
  const int magnitude = code & (format.sign_bit() - 1);
  double value = std::ldexp(static_cast<double>(format.units(magnitude)), format.unit_exponent());
  if (magnitude > format.largest_code) {
    const bool infinite = format.has_infinity && magnitude == format.largest_code + 1;
    value = infinite ? std::numeric_limits<double>::infinity() : kNan;
  }
  return (code & format.sign_bit()) != 0 ? -value : value;
}

double scale_value(uint8_t code) {
  return code == kNanScale ? kNan : std::ldexp(1.0, code - kScaleBias);
}

}  // namespace cubemm
