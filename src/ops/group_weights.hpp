// The weights of a grouped call, and the checks of what meets them.
#pragma once

#include <optional>
#include <span>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

void check_weights(const Operand& w, int64_t groups, int64_t n, int64_t k);

/// The shapes of everything but the weights, which are [groups, n, k].
void check_product(const Operand& x, const View& out, int64_t out_rows,
                   const std::optional<ConstView>& bias, int64_t groups, int64_t n, int64_t k);

/// Checked weights [count, n, k].
struct GroupWeights {
  GroupWeights(const Operand& stack, const Operand& x, const View& out);
  GroupWeights(std::span<const Operand> list, const Operand& x, const View& out);

  Operand operator[](int64_t group) const {
    return stored.size() == 1 ? stored[0].group(group) : stored[group];
  }

  /// The shapes and types of the arguments that meet these weights.
  void check_call(const Operand& x, const View& out, int64_t out_rows,
                  const std::optional<ConstView>& bias, const Epilogue& epilogue,
                  std::optional<DType> activations) const;

  std::span<const Operand> stored;  // one stack, or each group's own
  int64_t count;
  int64_t n;
  int64_t k;
};

}  // namespace cubemm
