#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "cubemm/cubemm.hpp"
#include "cubemm/tile/engine.hpp"

namespace cubemm::test {

/// A product of -1, 0 and 1, which every format holds and every order of additions gets right.
struct ExactProblem {
  ExactProblem(int64_t rows, int64_t cols, int64_t depth, DType format = DType::kE2M1)
      : m(rows),
        n(cols),
        k(depth),
        x(fill(m * k, 1)),
        dense_w(fill(n * k, 2)),
        bias(fill(n, 3)),
        w(quantize(view(dense_w.data(), n, k), format)),
        y(m * n, NAN) {}

  static std::vector<float> fill(int64_t count, unsigned seed) {
    std::minstd_rand random(seed);
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 3) - 1;
    return values;
  }

  ConstView x_view() const { return view(x.data(), m, k); }
  ConstView bias_view() const { return view(bias.data(), 1, n); }
  View y_view() { return view(y.data(), m, n); }
  Product product() { return {x_view(), w, bias_view(), y_view()}; }

  std::vector<float> expected() const {
    std::vector<float> sums;
    for (int64_t row = 0; row < m; ++row) {
      for (int64_t col = 0; col < n; ++col) {
        float sum = bias[col];
        for (int64_t i = 0; i < k; ++i) sum += x[row * k + i] * dense_w[col * k + i];
        sums.push_back(sum);
      }
    }
    return sums;
  }

  bool solves_with_linear() {
    linear(x_view(), w, y_view(), {.bias = bias_view()});
    return y == expected();
  }

  int64_t m, n, k;
  std::vector<float> x, dense_w, bias;
  MxTensor w;
  std::vector<float> y;
};

template <class Body>
void for_each_isa(Body body) {
  for (const std::string_view isa : cpu::available_isas()) {
    SCOPED_TRACE(isa);
    cpu::set_max_isa(isa);
    body();
  }
  cpu::set_max_isa("");
}

}  // namespace cubemm::test
