/* The functions of FMI 2.0, around a model that has inputs and outputs but no dynamics.
 *
 * The file that includes this one defines the model's sizes and tables. Outputs follow the inputs
 * at once, in either interface, and are computed when they are first read.
 */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if !defined OWN_FMI_TYPES && defined __has_include
#if !__has_include("fmi2Functions.h")
#define OWN_FMI_TYPES
#endif
#endif

#ifdef OWN_FMI_TYPES
#include "fmi_types.h"
#else
/* The standard has sources prefix their functions, so that several units can be linked together. */
#if !defined FMI2_FUNCTION_PREFIX && !defined FMI2_OVERRIDE_FUNCTION_PREFIX \
        && !defined DISABLE_PREFIX
#define FMI2_FUNCTION_PREFIX IDENTIFIER_PREFIX
#endif
#include "fmi2Functions.h"
#define EXPORT
#endif

/* Two units with one name in one process must not call each other's model. */
#if defined __GNUC__ && !defined _WIN32 && !defined __CYGWIN__
#pragma GCC visibility push(hidden)
#include MODEL_FILE
#pragma GCC visibility pop
#else
#include MODEL_FILE
#endif

/* Most of the standard's arguments mean nothing to a model without dynamics. */
#if defined __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#elif defined _MSC_VER
#pragma warning(disable : 4100)
#endif

/* These are the first value references of each kind. The inputs start at 0. */
enum {
    MEANS = INPUTS,
    STDS = MEANS + OUTPUTS,
    NOISES = STDS + OUTPUTS,
    IN_DOMAIN = NOISES + HAS_NOISE * OUTPUTS,
    TIME
};

typedef struct {
    double x[INPUTS], time;
    double was_inside; /* This is in_domain at the last event. */
} State;

typedef struct {
    State state;
    int has_values, has_slopes, is_inside;
    double values[3 * OUTPUTS]; /* These are the means, the stds and the noise variances. */
    double slopes[3 * OUTPUTS * INPUTS];
    void (*logger)(void *, fmi2String, fmi2Status, fmi2String, fmi2String, ...);
    void *environment;
    char *name;
} Unit;

static fmi2Status refuse(fmi2Component c, const char *reason) {
    const Unit *unit = (const Unit *)c;
    if (unit && unit->logger)
        unit->logger(unit->environment, unit->name, fmi2Error, "logStatusError", reason);
    return fmi2Error;
}

static fmi2Status unknown(fmi2Component c) {
    return refuse(c, "A value reference is not one that this function takes.");
}

static int level_count(fmi2ValueReference i) { return FIRST_LEVEL[i + 1] - FIRST_LEVEL[i]; }

static const Unit *with_values(Unit *unit) {
    if (unit->has_values) return unit;
    unit->is_inside = MODEL(predict)(unit->state.x, unit->values, unit->values + OUTPUTS);
    for (int j = OUTPUTS; j < 2 * OUTPUTS; j++) unit->values[j] = sqrt(unit->values[j]);
    if (HAS_NOISE) MODEL(noise)(unit->state.x, unit->values + 2 * OUTPUTS);
    unit->has_values = 1;
    return unit;
}

static void noise_slopes(const double *x, double *slopes) {
    double point[INPUTS], above[OUTPUTS], below[OUTPUTS];
    for (int i = 0; i < INPUTS; i++) {
        const double step = STEP[i] * (IS_LOG[i] && x[i] > 0 ? x[i] : 1);
        if (level_count(i)) continue;
        memcpy(point, x, sizeof point);
        point[i] = x[i] + step;
        MODEL(noise)(point, above);
        point[i] = x[i] - step;
        MODEL(noise)(point, below);
        for (int j = 0; j < OUTPUTS; j++)
            slopes[j * INPUTS + i] = (above[j] - below[j]) / (2 * step);
    }
}

static const Unit *with_slopes(Unit *unit) {
    double mean[OUTPUTS], variance[OUTPUTS], *of_std = unit->slopes + OUTPUTS * INPUTS;
    if (unit->has_slopes) return unit;
    MODEL(gradient)(unit->state.x, mean, variance, unit->slopes, of_std);
    for (int k = 0; k < OUTPUTS * INPUTS; k++)
        of_std[k] = variance[k / INPUTS] == 0 ? 0 : of_std[k] / (2 * sqrt(variance[k / INPUTS]));
    if (HAS_NOISE) noise_slopes(unit->state.x, of_std + OUTPUTS * INPUTS);
    unit->has_slopes = 1;
    return unit;
}

static fmi2Status set_input(Unit *unit, fmi2ValueReference i, double value, int is_enumeration) {
    if (i >= INPUTS || IS_ENUMERATION[i] != is_enumeration) return unknown(unit);
    int is_allowed = !level_count(i);
    for (int k = FIRST_LEVEL[i]; k < FIRST_LEVEL[i + 1]; k++) is_allowed |= LEVELS[k] == value;
    if (!is_allowed) return refuse(unit, "A categorical input was given none of its levels.");
    if (unit->state.x[i] != value) unit->has_values = unit->has_slopes = 0;
    unit->state.x[i] = value;
    return fmi2OK;
}

/* Instances */

EXPORT const char *fmi2GetTypesPlatform(void) { return "default"; }
EXPORT const char *fmi2GetVersion(void) { return "2.0"; }

EXPORT void fmi2FreeInstance(fmi2Component c) {
    if (c) free(((Unit *)c)->name);
    free(c);
}

EXPORT fmi2Status fmi2Reset(fmi2Component c) {
    Unit *unit = (Unit *)c;
    memset(&unit->state, 0, sizeof unit->state);
    memcpy(unit->state.x, START, sizeof START);
    unit->has_values = unit->has_slopes = 0;
    return fmi2OK;
}

EXPORT fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid,
        fmi2String resources, const fmi2CallbackFunctions *callbacks, fmi2Boolean visible,
        fmi2Boolean logging) {
    Unit *unit = name && callbacks ? (Unit *)calloc(1, sizeof(Unit)) : NULL;
    if (unit && (unit->name = (char *)malloc(strlen(name) + 1)) != NULL) {
        memcpy(unit->name, name, strlen(name) + 1);
        unit->logger = callbacks->logger;
        unit->environment = callbacks->componentEnvironment;
        fmi2Reset(unit);
        if (!guid || strcmp(guid, MODEL_GUID))
            refuse(unit, "The GUID differs, so this binary belongs to another model's description.");
        else if (!MODEL(check)())
            refuse(unit, "This build does not give the model's answers. Check its compiler flags.");
        else
            return unit;
    }
    fmi2FreeInstance(unit);
    return NULL;
}

EXPORT fmi2Status fmi2SetTime(fmi2Component c, fmi2Real time) {
    ((Unit *)c)->state.time = time;
    return fmi2OK;
}

EXPORT fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance,
        fmi2Real tolerance, fmi2Real start, fmi2Boolean has_stop, fmi2Real stop) {
    return fmi2SetTime(c, start);
}

/* Variables */

EXPORT fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference *references, size_t n,
        fmi2Real *values) {
    Unit *unit = (Unit *)c;
    for (size_t k = 0; k < n; k++) {
        const fmi2ValueReference i = references[k];
        if (i < INPUTS && !IS_ENUMERATION[i]) values[k] = unit->state.x[i];
        else if (i >= MEANS && i < IN_DOMAIN) values[k] = with_values(unit)->values[i - MEANS];
        else if (i == TIME) values[k] = unit->state.time;
        else return unknown(c);
    }
    return fmi2OK;
}

EXPORT fmi2Status fmi2GetInteger(fmi2Component c, const fmi2ValueReference *references, size_t n,
        fmi2Integer *values) {
    for (size_t k = 0; k < n; k++) {
        if (references[k] >= INPUTS || !IS_ENUMERATION[references[k]]) return unknown(c);
        values[k] = (fmi2Integer)((Unit *)c)->state.x[references[k]];
    }
    return fmi2OK;
}

EXPORT fmi2Status fmi2GetBoolean(fmi2Component c, const fmi2ValueReference *references, size_t n,
        fmi2Boolean *values) {
    for (size_t k = 0; k < n; k++) {
        if (references[k] != IN_DOMAIN) return unknown(c);
        values[k] = with_values((Unit *)c)->is_inside;
    }
    return fmi2OK;
}

EXPORT fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference *references, size_t n,
        const fmi2Real *values) {
    for (size_t k = 0; k < n; k++)
        if (set_input((Unit *)c, references[k], values[k], 0) != fmi2OK) return fmi2Error;
    return fmi2OK;
}

EXPORT fmi2Status fmi2SetInteger(fmi2Component c, const fmi2ValueReference *references, size_t n,
        const fmi2Integer *values) {
    for (size_t k = 0; k < n; k++)
        if (set_input((Unit *)c, references[k], values[k], 1) != fmi2OK) return fmi2Error;
    return fmi2OK;
}

EXPORT fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, const fmi2ValueReference *outputs,
        size_t output_count, const fmi2ValueReference *inputs, size_t input_count,
        const fmi2Real *direction, fmi2Real *result) {
    const double *slopes = with_slopes((Unit *)c)->slopes;
    for (size_t j = 0; j < output_count; j++) {
        if (outputs[j] < MEANS || outputs[j] >= IN_DOMAIN) return unknown(c);
        result[j] = 0;
        for (size_t i = 0; i < input_count; i++) {
            if (inputs[i] >= INPUTS || level_count(inputs[i])) return unknown(c);
            result[j] += slopes[(outputs[j] - MEANS) * INPUTS + inputs[i]] * direction[i];
        }
    }
    return fmi2OK;
}

/* Saved states. A serialised one starts with the GUID, so that no other model takes it. */

static fmi2Status save(fmi2Component c, const void *state, fmi2FMUstate *saved) {
    if (!*saved && (*saved = malloc(sizeof(State))) == NULL) return refuse(c, "Out of memory.");
    memcpy(*saved, state, sizeof(State));
    return fmi2OK;
}

EXPORT fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *saved) {
    return save(c, &((Unit *)c)->state, saved);
}

EXPORT fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate saved) {
    Unit *unit = (Unit *)c;
    if (!saved) return refuse(c, "There is no state to set.");
    unit->state = *(State *)saved;
    unit->has_values = unit->has_slopes = 0;
    return fmi2OK;
}

EXPORT fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *saved) {
    if (!saved) return fmi2OK;
    free(*saved);
    *saved = NULL;
    return fmi2OK;
}

EXPORT fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate saved, size_t *size) {
    *size = sizeof MODEL_GUID + sizeof(State);
    return fmi2OK;
}

EXPORT fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate saved, fmi2Byte *bytes,
        size_t size) {
    if (!saved || size < sizeof MODEL_GUID + sizeof(State))
        return refuse(c, "There is no state, or no room for it.");
    memcpy(bytes, MODEL_GUID, sizeof MODEL_GUID);
    memcpy(bytes + sizeof MODEL_GUID, saved, sizeof(State));
    return fmi2OK;
}

EXPORT fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte *bytes, size_t size,
        fmi2FMUstate *saved) {
    if (size < sizeof MODEL_GUID + sizeof(State) || memcmp(bytes, MODEL_GUID, sizeof MODEL_GUID))
        return refuse(c, "These bytes are not a state of this model.");
    *saved = NULL; /* An importer need not have set it. */
    return save(c, bytes + sizeof MODEL_GUID, saved);
}

/* Model Exchange. in_domain is discrete, so a step in which it changes asks for an event. */

EXPORT fmi2Status fmi2NewDiscreteStates(fmi2Component c, fmi2EventInfo *event) {
    ((Unit *)c)->state.was_inside = with_values((Unit *)c)->is_inside;
    memset(event, 0, sizeof *event);
    return fmi2OK;
}

EXPORT fmi2Status fmi2CompletedIntegratorStep(fmi2Component c, fmi2Boolean is_final,
        fmi2Boolean *has_event, fmi2Boolean *terminates) {
    *has_event = with_values((Unit *)c)->is_inside != ((Unit *)c)->state.was_inside;
    *terminates = 0;
    return fmi2OK;
}

/* Co-Simulation */

EXPORT fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean is_final) {
    return fmi2SetTime(c, time + step);
}

EXPORT fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Real *value) {
    if (kind != fmi2LastSuccessfulTime) return fmi2Discard;
    *value = ((Unit *)c)->state.time;
    return fmi2OK;
}

EXPORT fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind,
        fmi2Boolean *value) {
    if (kind != fmi2Terminated) return fmi2Discard;
    *value = 0;
    return fmi2OK;
}

/* The standard requires the functions below too, but this model gives them nothing to do. */

#define ANSWERS(status, declaration) EXPORT fmi2Status declaration { return status; }
#define NO_SUCH_VARIABLES (n ? unknown(c) : fmi2OK)
#define REFERENCES fmi2Component c, const fmi2ValueReference *references, size_t n

ANSWERS(fmi2OK, fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t n,
        const fmi2String *categories))
ANSWERS(fmi2OK, fmi2EnterInitializationMode(fmi2Component c))
ANSWERS(fmi2OK, fmi2ExitInitializationMode(fmi2Component c))
ANSWERS(fmi2OK, fmi2Terminate(fmi2Component c))
ANSWERS(fmi2OK, fmi2EnterEventMode(fmi2Component c))
ANSWERS(fmi2OK, fmi2EnterContinuousTimeMode(fmi2Component c))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetString(REFERENCES, fmi2String *values))
ANSWERS(NO_SUCH_VARIABLES, fmi2SetString(REFERENCES, const fmi2String *values))
ANSWERS(NO_SUCH_VARIABLES, fmi2SetBoolean(REFERENCES, const fmi2Boolean *values))
ANSWERS(NO_SUCH_VARIABLES, fmi2SetRealInputDerivatives(REFERENCES, const fmi2Integer *orders,
        const fmi2Real *values))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetRealOutputDerivatives(REFERENCES, const fmi2Integer *orders,
        fmi2Real *values))
ANSWERS(NO_SUCH_VARIABLES, fmi2SetContinuousStates(fmi2Component c, const fmi2Real *x, size_t n))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetContinuousStates(fmi2Component c, fmi2Real *x, size_t n))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetNominalsOfContinuousStates(fmi2Component c, fmi2Real *x,
        size_t n))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetDerivatives(fmi2Component c, fmi2Real *x, size_t n))
ANSWERS(NO_SUCH_VARIABLES, fmi2GetEventIndicators(fmi2Component c, fmi2Real *x, size_t n))
ANSWERS(refuse(c, "No step is running."), fmi2CancelStep(fmi2Component c))
ANSWERS(fmi2Discard, fmi2GetStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Status *value))
ANSWERS(fmi2Discard, fmi2GetIntegerStatus(fmi2Component c, const fmi2StatusKind kind,
        fmi2Integer *value))
ANSWERS(fmi2Discard, fmi2GetStringStatus(fmi2Component c, const fmi2StatusKind kind,
        fmi2String *value))
