// Follows a kernel's source, and lets Python inspect and launch the kernel named by ENTRY.

// The linker's marks. Every variable that starts as zero is a static `__shared__` one.
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start[], __bss_start[], _end[];

namespace entry {

// A kind as NumPy writes it and a size; "p" and the size of its floats, or 0, for a pointer.
struct Parameter { int kind, bytes; };

template <class T> constexpr Parameter described = {'V', sizeof(T)};
template <class T> constexpr Parameter described<const T> = described<T>;
template <class T> constexpr Parameter described<T*> = {
    'p', described<T>.kind == 'f' ? described<T>.bytes : 0};
#define DESCRIBE(T, kind, bytes) template <> constexpr Parameter described<T> = {kind, bytes};
DESCRIBE(void, 'V', 0) DESCRIBE(bool, 'b', 1) DESCRIBE(float, 'f', 4) DESCRIBE(double, 'f', 8)
DESCRIBE(int, 'i', 4) DESCRIBE(long, 'i', 8) DESCRIBE(long long, 'i', 8)
DESCRIBE(unsigned, 'u', 4) DESCRIBE(unsigned long, 'u', 8) DESCRIBE(unsigned long long, 'u', 8)

template <class Kernel> struct Signature;
template <class... Types> struct Signature<void(Types...)> {
  static constexpr Parameter parameters[] = {described<Types>..., {0, 0}};

  template <int... I> struct Indexed {
    [[gnu::no_sanitize_thread]] static void call(void** arguments) {
      ENTRY(*static_cast<Types*>(arguments[I])...);
    }
  };
  static constexpr auto call = Indexed<__integer_pack(int(sizeof...(Types)))...>::call;
};
using Kernel = Signature<decltype(ENTRY)>;

}  // namespace entry

#pragma GCC visibility push(default)
extern "C" const void* emulated_parameters() { return entry::Kernel::parameters; }
extern "C" int emulated_most_threads() { return MOST_THREADS_OF_ENTRY; }
extern "C" long emulated_static_shared_bytes() { return _end - __bss_start; }
extern "C" [[gnu::no_sanitize_thread]] const char* emulated_launch(const Launch* launch,
                                                                   unsigned long* where) {
  Library library = {entry::Kernel::call, {__ehdr_start, __bss_start}, {__bss_start, _end}};
  return machine::run(*launch, library, where);
}
#pragma GCC visibility pop
