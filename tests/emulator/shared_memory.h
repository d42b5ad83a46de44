// Shared memory. The shim makes each __shared__ variable a static with a tag in its mangled name, which is the only
// mark that GCC keeps on a static inside a template. The executable's symbol table then says where they all are.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <span>
#include <vector>

#include "tests/emulator/support.h"

namespace emulator {

class SharedMemory {
 public:
  SharedMemory() {
    const link_map& self = own_object();
    std::ifstream file(*self.l_name == '\0' ? "/proc/self/exe" : self.l_name, std::ios::binary);
    const auto header = read<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr))).front();
    const auto sections = read<ElfW(Shdr)>(file, header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
    const auto table = std::find_if(sections.begin(), sections.end(), [](auto& s) { return s.sh_type == SHT_SYMTAB; });
    if (table == sections.end()) fatal("the executable is stripped, so its __shared__ variables cannot be found");
    const auto names = read<char>(file, sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size);
    for (const auto& symbol : read<ElfW(Sym)>(file, table->sh_offset, table->sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
      if (std::strstr(&names[symbol.st_name], "B15emulator_shared") == nullptr) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a symbol's address is a number.
      variables_.emplace_back(reinterpret_cast<char*>(self.l_addr + symbol.st_value), symbol.st_size);
    }
  }

  void poison() const {
    for (const std::span<char> variable : variables_) std::memset(variable.data(), kPoison, variable.size());
  }

  // A block that sleeps takes its shared memory along, because another stream may run the same kernel meanwhile.
  void save(std::vector<char>& copy) const {
    copy.clear();
    for (const std::span<char> variable : variables_) copy.insert(copy.end(), variable.begin(), variable.end());
  }

  void restore(const std::vector<char>& copy) const {
    const char* next = copy.data();
    for (const std::span<char> variable : variables_) {
      std::memcpy(variable.data(), next, variable.size());
      next += variable.size();
    }
  }

 private:
  template <typename T>
  static std::vector<T> read(std::ifstream& file, std::size_t offset, std::size_t bytes) {
    std::vector<T> items(bytes / sizeof(T));
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(bytes));
    if (!file) fatal("cannot read the executable's symbol table");
    return items;
  }

  // The executable, or the library that Python has loaded.
  static const link_map& own_object() {
    Dl_info info{};
    void* object = nullptr;
    dladdr1(reinterpret_cast<void*>(&own_object), &info, &object, RTLD_DL_LINKMAP);
    return *static_cast<link_map*>(object);
  }

  std::vector<std::span<char>> variables_;
};

}  // namespace emulator
