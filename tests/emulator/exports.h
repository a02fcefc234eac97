// Give Python two functions for each kernel: one launches it, and one lists its parameters' types.
#pragma once

#include <type_traits>
#include <utility>

#include "cuda.h"
#include "hopper.h"

// As cuLaunchKernel takes them: the address of each argument.
static void** arguments;

template <typename... Parameters, std::size_t... positions>
void call(void (*kernel)(Parameters...), std::index_sequence<positions...>) {
    kernel(*static_cast<Parameters*>(arguments[positions])...);
}

template <typename... Parameters> void call(void (*kernel)(Parameters...)) {
    call(kernel, std::index_sequence_for<Parameters...>());
}

struct BFloat;

// NumPy's kind and size, after "*" for a pointer and "=" for a value. Any other struct is a half.
template <typename Parameter> void describe(char*& text) {
    using Number = std::remove_pointer_t<Parameter>;
    *text++ = std::is_pointer_v<Parameter> ? '*' : '=';
    const char inexact = std::is_same_v<std::remove_const_t<Number>, BFloat> ? 'V' : 'f';
    *text++ = !std::is_integral_v<Number> ? inexact : std::is_signed_v<Number> ? 'i' : 'u';
    *text++ = '0' + sizeof(Number);
    *text++ = ' ';
}

template <typename... Parameters> void describe(void (*)(Parameters...), char* text) {
    (describe<Parameters>(text), ...);
}

static const char* launch(void (*call)(), unsigned n_blocks, unsigned n_threads, void** given,
                          char* shared, unsigned shared_bytes) {
    arguments = given;
    ptx::shared = shared;
    ptx::shared_bytes = shared_bytes;
    meetings::reset();
    return fibers::run_grid(call, hopper::reset, n_blocks, n_threads);
}

#define EXPORT(kernel)                                                                          \
    extern "C" void describe_##kernel(char* text) { describe(kernel, text); }                   \
    extern "C" const char* launch_##kernel(unsigned n_blocks, unsigned n_threads, void** given, \
                                           char* shared, unsigned shared_bytes) {               \
        return launch([] { call(kernel); }, n_blocks, n_threads, given, shared, shared_bytes);  \
    }
