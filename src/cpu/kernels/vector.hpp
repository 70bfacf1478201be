// Vector types as wide as the compiler flags allow.
//
// Everything under kernels/ is compiled once for each instruction set, so it all has internal
// linkage. A shared inline function could reach an older CPU as its AVX-512 copy.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#define CUBEMM_INLINE [[gnu::always_inline]] inline
#define CUBEMM_LAMBDA __attribute__((always_inline))
#define CUBEMM_UNROLL _Pragma("GCC unroll 32")
#define CUBEMM_NO_UNROLL _Pragma("GCC unroll 1")

namespace cubemm::cpu {
namespace {

#if defined(__AVX512BW__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif
inline constexpr int kLanes = kVectorBytes / 4;

using F32 [[gnu::vector_size(kVectorBytes)]] = float;
using I32 [[gnu::vector_size(kVectorBytes)]] = int32_t;
using U32 [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using I16 [[gnu::vector_size(kVectorBytes)]] = int16_t;
using U16 [[gnu::vector_size(kVectorBytes)]] = uint16_t;
using U8 [[gnu::vector_size(kVectorBytes)]] = uint8_t;
using U8x16 [[gnu::vector_size(16)]] = uint8_t;

template <class To, class From>
CUBEMM_INLINE constexpr To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
CUBEMM_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
CUBEMM_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

CUBEMM_INLINE uint8_t* bytes_of(float* values) { return reinterpret_cast<uint8_t*>(values); }

template <class Vector, class Scalar>
CUBEMM_INLINE Vector splat(Scalar value) {
  return value - Vector{};  // subtracting keeps the sign of a zero
}

template <class T>
CUBEMM_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
CUBEMM_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}

template <class Vector>
inline constexpr int kLengthOf = sizeof(Vector) / sizeof(Vector{}[0]);

/// Lane i takes lane Pick::from(i) of `a` followed by `b`.
template <class Pick, class Vector>
CUBEMM_INLINE Vector shuffle(Vector a, Vector b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Pick::from(kLane)...);
  }(std::make_integer_sequence<int, kLengthOf<Vector>>{});
}

template <int kDistance>
struct Partner {
  static constexpr int from(int lane) { return lane ^ kDistance; }
};

/// Combines the lanes that are a multiple of kStep apart, and leaves the result in each of them.
template <int kStep = 1, class Vector, class Combine>
CUBEMM_INLINE Vector reduce(Vector v, Combine combine) {
  if constexpr (kStep >= kLengthOf<Vector>) {
    return v;
  } else {
    return reduce<2 * kStep>(combine(v, shuffle<Partner<kStep>>(v, v)), combine);
  }
}

template <class Vector>
CUBEMM_INLINE Vector reduce_max(Vector v) {
  return reduce(v, [](Vector a, Vector b) { return max(a, b); });
}

template <class Vector>
CUBEMM_INLINE Vector reduce_min(Vector v) {
  return reduce(v, [](Vector a, Vector b) { return min(a, b); });
}

template <int kLength, int kHalf>
struct Zip {
  static constexpr int from(int lane) { return (kHalf * kLength + lane) / 2 + lane % 2 * kLength; }
};

template <int kParity>
struct EveryOther {
  static constexpr int from(int lane) { return 2 * lane + kParity; }
};

template <int kLength>
struct EvensThenOdds {
  static constexpr int from(int lane) { return 2 * lane % kLength + 2 * lane / kLength; }
};

/// Lane i combines the i-th run of kCount lanes, among those of `vector_at(0)` and onwards.
template <int kCount = kLanes, class VectorAt, class Combine>
CUBEMM_INLINE I32 reduce_each(VectorAt vector_at, Combine combine, int first = 0) {
  if constexpr (kCount == 1) {
    return vector_at(first);
  } else {
    const I32 x = reduce_each<kCount / 2>(vector_at, combine, first);
    const I32 y = reduce_each<kCount / 2>(vector_at, combine, first + kCount / 2);
    return combine(shuffle<EveryOther<0>>(x, y), shuffle<EveryOther<1>>(x, y));
  }
}

CUBEMM_INLINE I32 lane_numbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return I32{kLane...};
  }(std::make_integer_sequence<int, kLanes>{});
}

// Shuffles that stay within 16-byte pieces, or that move whole pieces, are the cheap ones.
template <class Vector>
inline constexpr int kPieceLength = kLengthOf<Vector> * 16 / sizeof(Vector);

template <class Vector, int kHalf>
struct PieceZip {
  static constexpr int from(int lane) {
    constexpr int kPiece = kPieceLength<Vector>;
    return lane / kPiece * kPiece + (kHalf * kPiece + lane % kPiece) / 2 +
           lane % 2 * kLengthOf<Vector>;
  }
};

template <class Vector, int kParity>
struct EveryOtherPiece {
  static constexpr int from(int lane) {
    constexpr int kPiece = kPieceLength<Vector>;
    return (lane / kPiece * 2 + kParity) * kPiece + lane % kPiece;
  }
};

/// Cuts a vector into kParts, and gives each piece its share of each part.
template <int kParts>
struct Deal {
  static constexpr int from(int lane) {
    constexpr int kShare = 4 / kParts;
    return lane % 4 / kShare * (kLanes / kParts) + lane / 4 * kShare + lane % kShare;
  }
};

template <int kParts>
CUBEMM_INLINE U32 deal(U32 x) {
  return shuffle<Deal<kParts>>(x, x);
}

/// Interleaves the lanes of kCount vectors within their pieces. If they were dealt into kCount
/// parts first, that interleaves the whole vectors.
template <class Vector, int kCount>
CUBEMM_INLINE void zip_pieces(U32* x) {
  const auto zip = [](U32& a, U32& b) CUBEMM_LAMBDA {
    const Vector first = as<Vector>(a);
    const Vector second = as<Vector>(b);
    a = as<U32>(shuffle<PieceZip<Vector, 0>>(first, second));
    b = as<U32>(shuffle<PieceZip<Vector, 1>>(first, second));
  };
  if constexpr (kCount == 4) {
    zip(x[0], x[2]);
    zip(x[1], x[3]);
    zip(x[2], x[3]);
  }
  zip(x[0], x[1]);
}

/// Transposes the squares that the pieces of consecutive rows form.
template <class Vector, int kLength>
CUBEMM_INLINE void transpose_pieces(Vector (&rows)[kLength]) {
  constexpr int kPiece = kPieceLength<Vector>;
  CUBEMM_UNROLL
  for (int round = 0; round < __builtin_ctz(kPiece); ++round) {
    Vector next[kLength];
    CUBEMM_UNROLL
    for (int i = 0; i < kLength; i += 2) {
      const int first = i / kPiece * kPiece + i % kPiece / 2;
      next[i] = shuffle<PieceZip<Vector, 0>>(rows[first], rows[first + kPiece / 2]);
      next[i + 1] = shuffle<PieceZip<Vector, 1>>(rows[first], rows[first + kPiece / 2]);
    }
    CUBEMM_UNROLL
    for (int i = 0; i < kLength; ++i) rows[i] = next[i];
  }
}

/// Moves those squares first, so that a caller that wants only the first rows pays for little more.
CUBEMM_INLINE void transpose(U32 (&rows)[kLanes]) {
  constexpr int kPiece = kPieceLength<U32>;
  CUBEMM_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes / kPiece); ++round) {
    U32 next[kLanes];
    CUBEMM_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      const int first = i / kPiece * 2 * kPiece + i % kPiece;
      next[i] = shuffle<EveryOtherPiece<U32, 0>>(rows[first], rows[first + kPiece]);
      next[i + kLanes / 2] = shuffle<EveryOtherPiece<U32, 1>>(rows[first], rows[first + kPiece]);
    }
    CUBEMM_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
  transpose_pieces(rows);
}

#if defined(__x86_64__)
#define CUBEMM_IN_REGISTER "+v"
#else
#define CUBEMM_IN_REGISTER "+w"
#endif

/// Stops the optimiser from rearranging the arithmetic on either side.
template <class Vector>
CUBEMM_INLINE void pin(Vector& x) {
  asm("" : CUBEMM_IN_REGISTER(x));
}

/// The same, even if nothing uses the value.
template <class Vector>
CUBEMM_INLINE void obscure(Vector& x) {
  asm volatile("" : CUBEMM_IN_REGISTER(x));
}

/// Makes the optimiser step this very pointer, where it would derive and spill many others.
CUBEMM_INLINE void keep_pointer(const uint8_t*& pointer) { asm("" : "+r"(pointer)); }

/// Calls `body.operator()<i>()` for each i below kCount.
template <int kCount, class Body>
CUBEMM_INLINE constexpr void for_each_index(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) CUBEMM_LAMBDA {
    (body.template operator()<kIndex>(), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

/// A 16-entry table, repeated so that an index's higher bits need no mask.
template <class Entry>
struct alignas(64) Table {
  template <class Function>
  constexpr explicit Table(Function entry_at) {
    for (int i = 0; i < kSize; ++i) entries[i] = static_cast<Entry>(entry_at(i % 16));
  }

  static constexpr int kSize = 64 / sizeof(Entry);
  Entry entries[kSize]{};
};

// The fields of a float32.
inline constexpr int kFloatMantissaBits = 23;
inline constexpr int kFloatBias = 127;
inline constexpr int32_t kFloatUnit = 1 << kFloatMantissaBits;  // 1 in the exponent field
inline constexpr int32_t kFloatInfinity = 0x7f800000;
inline constexpr int32_t kFloatNan = 0x7fc00000;
inline constexpr uint32_t kFloatSign = 0x80000000;
inline constexpr int kBf16MantissaBits = 7;

constexpr int32_t power_of_two_bits(int exponent) { return (exponent + kFloatBias) * kFloatUnit; }
constexpr float power_of_two(int exponent) { return as<float>(power_of_two_bits(exponent)); }

/// Adding it leaves the nearest integer in a float's low bits.
inline constexpr float kDropsFraction = 1.5F * power_of_two(kFloatMantissaBits);

/// |x| as an integer, which orders magnitudes and puts NaN above infinity.
CUBEMM_INLINE I32 magnitude_bits(F32 x) { return as<I32>(as<U32>(x) & ~kFloatSign); }
CUBEMM_INLINE F32 to_float(I32 x) { return __builtin_convertvector(x, F32); }
CUBEMM_INLINE I32 truncate(F32 x) { return __builtin_convertvector(x, I32); }

}  // namespace
}  // namespace cubemm::cpu
