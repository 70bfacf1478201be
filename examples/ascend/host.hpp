// The host's side of the examples: making operands and checking results.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <vector>

/// Integers from -2 to 2, whose sums are exact in any order.
template <class T>
std::vector<T> small_values(int64_t count, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<float>(random() % 5) - 2;
  return values;
}

template <class T>
uint8_t* gm_address(std::vector<T>& values) {
  return reinterpret_cast<uint8_t*>(values.data());
}

/// Appends bias + A B to `c`, row by row. Each operand is a function of its indices.
template <class A, class B, class Bias>
void append_product(std::vector<float>& c, int64_t m, int64_t n, int64_t k, const A& a, const B& b,
                    const Bias& bias) {
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t col = 0; col < n; ++col) {
      float sum = bias(col);
      for (int64_t i = 0; i < k; ++i) sum += a(row, i) * b(i, col);
      c.push_back(sum);
    }
  }
}

inline void expect(bool holds, const char* claim) {
  std::cout << (holds ? "ok: " : "FAILED: ") << claim << '\n';
  if (!holds) std::exit(1);
}
