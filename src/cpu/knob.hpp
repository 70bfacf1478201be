#pragma once
#include <cstdlib>
#define KNOB(name, value)                                 \
  ([] {                                                   \
    static const char* s = std::getenv(#name);            \
    static const int64_t v = s ? std::atoll(s) : (value); \
    return v;                                             \
  }())
