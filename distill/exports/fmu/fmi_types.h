/* The binary interface of FMI 2.0, for building a shared library where its headers are missing. */

#include <stddef.h>

typedef double fmi2Real;
typedef int fmi2Integer, fmi2Boolean;
typedef unsigned fmi2ValueReference;
typedef char fmi2Byte;
typedef const char *fmi2String;
typedef void *fmi2Component, *fmi2FMUstate;

/* Each of these is an enumeration in the standard. Only the values that the unit uses are named. */
typedef int fmi2Status, fmi2Type, fmi2StatusKind;
enum { fmi2OK = 0, fmi2Discard = 2, fmi2Error = 3 };
enum { fmi2LastSuccessfulTime = 2, fmi2Terminated = 3 };

typedef struct {
    void (*logger)(void *, fmi2String, fmi2Status, fmi2String, fmi2String, ...);
    void (*unused[3])(void);
    void *componentEnvironment;
} fmi2CallbackFunctions;

typedef struct {
    fmi2Boolean flags[5];
    fmi2Real time;
} fmi2EventInfo;

#if defined _WIN32
#define EXPORT __declspec(dllexport)
#elif defined __GNUC__
#define EXPORT __attribute__((visibility("default")))
#else
#define EXPORT
#endif
