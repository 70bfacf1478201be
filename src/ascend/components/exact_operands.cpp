#include "cubemm/ascend/components/exact_operands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "cubemm/ascend/tensor/strided_operand.hpp"
#include "cubemm/ops/linear.hpp"

namespace cubemm {

namespace {

/// The bits of a few small values of `type`.
std::vector<uint32_t> small_values(DType type) {
  if (type == DType::kE8M0) return {kScaleBias - 1, kScaleBias, kScaleBias + 1};
  std::vector<uint32_t> codes;
  for (int halves = -3; halves <= 3; ++halves) {
    const float value = static_cast<float>(halves) / 2;
    uint32_t code = halves;
    if (type == DType::kFloat32) code = std::bit_cast<uint32_t>(value);
    if (type == DType::kFloat16) code = Half(value).bits;
    if (type == DType::kBFloat16) code = BHalf(value).bits;
    if (is_mx(type)) {
      for (code = 0; element_value(type, code) != value;) ++code;
    }
    codes.push_back(code);
  }
  return codes;
}

class Filler {
 public:
  explicit Filler(uint32_t seed) : random_(seed) {}

  void operator()(const Matrix& matrix) {
    if (matrix.empty()) return;
    const std::vector<uint32_t> codes = small_values(matrix.type);
    const auto draw = [&] { return codes[(uint64_t{random_()} * codes.size()) >> 32]; };
    scratch_.reshape(matrix.type, matrix.rows(), matrix.cols());
    const View units = scratch_.view();
    const int64_t size = units.unit_bytes();
    const bool is_paired = bit_width(matrix.type) == 4;
    for (int64_t at = 0; at < units.rows * units.row_stride; at += size) {
      uint32_t code = draw();
      if (is_paired) code |= draw() << 4;
      for (int64_t byte = 0; byte < size; ++byte) units.data[at + byte] = code >> (8 * byte);
    }
    copy_matrix(matrix, scratch_.matrix());
  }

  void operator()(const TensorOperand& operand) {
    const Matrix& elements = operand.elements;
    (*this)(elements);
    if (!is_mx(elements.type)) return;
    (*this)(operand.scales.slice(0, 0, elements.rows(), block_count(elements.cols())));
  }

 private:
  std::mt19937 random_;
  ScratchMatrix scratch_;
};

}  // namespace

ExactOperands::ExactOperands(const MatmulProblem& problem, const BasicSchedulerParams& params,
                             uint32_t seed)
    : c_type_(problem.c) {
  const ProblemTensors sizes(problem, params, {});
  const std::array arrays{std::pair{&a_, &sizes.a},
                          std::pair{&b_, &sizes.b},
                          std::pair{&c_, &sizes.c},
                          std::pair{&expected_, &sizes.c},
                          std::pair{&bias_, &sizes.bias},
                          std::pair{&scale_a_, &sizes.scale_a},
                          std::pair{&scale_b_, &sizes.scale_b}};
  int64_t bytes = 0;
  for (const auto& [memory, stack] : arrays) bytes += stack->bytes();
  if (bytes > kMostBytes)
    fail("the operands need ", bytes, " bytes; expected at most ", kMostBytes);
  for (const auto& [memory, stack] : arrays) memory->assign(stack->bytes(), kPoison);
  if (c_.empty()) return;

  GmAddresses reference = addresses();
  reference.c = expected_.data();
  const ProblemTensors tensors(problem, params, reference);
  Filler fill(seed);
  for (int64_t index = 0; index < tensors.bias.count; ++index) fill(tensors.bias[index]);
  StridedOperand a;
  StridedOperand b;
  for (int64_t index = 0; index < problem.count(); ++index) {
    const TensorProduct product = tensors[index];
    if (product.c.empty()) continue;
    fill(product.a);
    fill(product.b);
    LinearOptions options{.epilogue = {product.activation}};
    if (problem.bias) options.bias = required_view("the bias", product.bias);
    linear(a.assign(product.a), b.assign(product.b), required_view("C", product.c), options);
  }
}

GmAddresses ExactOperands::addresses() {
  return {a_.data(), b_.data(), c_.data(), bias_.data(), scale_a_.data(), scale_b_.data()};
}

std::vector<cube::GmBuffer> ExactOperands::buffers() {
  return {{"A", std::as_const(a_)},
          {"B", std::as_const(b_)},
          {"C", c_},
          {"bias", std::as_const(bias_)},
          {"ScaleA", std::as_const(scale_a_)},
          {"ScaleB", std::as_const(scale_b_)}};
}

int64_t ExactOperands::mismatches() const {
  if (c_ == expected_) return 0;
  const int64_t size = unit_bytes(c_type_);
  int64_t count = 0;
  for (size_t at = 0; at < c_.size(); at += size) {
    if (std::memcmp(&c_[at], &expected_[at], size) != 0) ++count;
  }
  return count;
}

void ExactOperands::clear_output() { std::ranges::fill(c_, kPoison); }

}  // namespace cubemm
