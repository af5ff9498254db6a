/* Copied to clang.exe, ld.lld.exe or lld-link.exe, runs that tool of the zig.exe in the ziglang folder beside it. */
#include <string.h>
#include <wchar.h>
#include <windows.h>

int main(void) {
  static wchar_t path[MAX_PATH], command[1 << 15];
  GetModuleFileNameW(0, path, MAX_PATH);
  wchar_t *name = wcsrchr(path, '\\'), *line = GetCommandLineW();
  *name++ = 0, *wcsrchr(name, '.') = 0;
  wchar_t *arguments = *line == '"' ? wcschr(line + 1, '"') + 1 : wcschr(line, ' ');
  _snwprintf(command, 1 << 15, L"\"%ls\\ziglang\\zig.exe\" %ls%ls", path, name, arguments ? arguments : L"");
  STARTUPINFOW start = {sizeof start};
  PROCESS_INFORMATION child;
  DWORD status = 127;
  if (CreateProcessW(0, command, 0, 0, TRUE, 0, 0, 0, &start, &child)) {
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
  }
  return status;
}
