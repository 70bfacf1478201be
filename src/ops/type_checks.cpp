// Which types may meet in a product, and whether integer results fit.
#include <cmath>
#include <cstring>

#include "ops/checks.hpp"

namespace cubemm {

namespace {

double largest_magnitude(const ConstView& integers, const int32_t* rows = nullptr) {
  int64_t largest = 0;
  for (int64_t row = 0; row < integers.rows; ++row) {
    for (int64_t col = 0; col < integers.cols; ++col) {
      int32_t value = 0;
      std::memcpy(&value, integers.at(rows != nullptr ? rows[row] : row, col), sizeof value);
      largest = std::max(largest, std::abs(int64_t{value}));
    }
  }
  return static_cast<double>(largest);
}

void check_integer_epilogue(const char* out, const Epilogue& epilogue) {
  if (epilogue.activation != Activation::kNone && epilogue.activation != Activation::kRelu) {
    fail<TypeError>(out, " is int32; expected a float type for GELU and SiLU");
  }
  for (const float factor : {epilogue.alpha, epilogue.beta}) {
    if (factor != std::trunc(factor) || std::abs(factor) >= 0x1p31F) {
      fail("alpha or beta is ", factor, "; expected an int32 value, since ", out, " is int32");
    }
  }
}

}  // namespace

void check_activations(std::optional<DType> activations) {
  if (!activations || is_mx(*activations) || activations == DType::kInt8) return;
  fail("activations is ", name_of(*activations), "; expected an MX format or int8");
}

void check_types(const OperandNames& names, const Product& product,
                 std::optional<DType> activations) {
  check_activations(activations);
  const bool is_integer = product.b.type() == DType::kInt8;
  if (is_integer != (product.a.type() == DType::kInt8)) {
    fail<TypeError>(names.a, " is ", name_of(product.a.type()), " and ", names.b, " is ",
                    name_of(product.b.type()), "; expected int8 for both or for neither");
  }
  const bool has_bias = !product.bias.empty();
  if (!is_integer) {
    if (has_bias) check_float("bias", product.bias);
    return check_float(names.c, product.c);
  }
  if (activations) {
    fail("activations is ", name_of(*activations), "; expected none, since ", names.a, " is int8");
  }
  if (has_bias && product.bias.type != DType::kInt32) {
    fail<TypeError>("bias is ", name_of(product.bias.type), "; expected int32 for int8 operands");
  }
  if (product.c.type == DType::kInt32) return check_integer_epilogue(names.c, product.epilogue);
  if (!is_float(product.c.type)) {
    fail<TypeError>(names.c, " is ", name_of(product.c.type), "; expected int32 or a float type");
  }
}

void check_fits_int32(const Product& product, std::span<const BatchAxis> outer) {
  if (product.b.type() != DType::kInt8 || product.c.empty()) return;
  constexpr int64_t kLargestProduct = int64_t{128} * 128;
  if (product.k() > INT32_MAX / kLargestProduct) {
    fail("K is ", product.k(), "; expected at most ", INT32_MAX / kLargestProduct,
         ", beyond which int8 sums can overflow int32");
  }
  if (product.c.type != DType::kInt32) return;
  double old = 0;
  if (product.epilogue.beta != 0) {
    for_each_matrix(product.c, outer, [&](const View& matrix) {
      old = std::max(old, largest_magnitude(matrix, product.scatter.rows));
    });
  }
  const double reach = std::abs(double{product.epilogue.alpha}) *
                           static_cast<double>(product.k() * kLargestProduct) +
                       largest_magnitude(product.bias) + std::abs(product.epilogue.beta) * old;
  if (reach > INT32_MAX) {
    fail("with K = ", product.k(), " and this bias, alpha and beta the result can reach ", reach,
         " and overflow int32; expected less, or a float output");
  }
}

}  // namespace cubemm
