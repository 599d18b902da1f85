// Generates a synthetic table, for users who have no data at hand.

const ROWS = 600;
const STIFFNESS = { steel: 2, brass: 1.3, aluminium: 1 };

export function exampleFile() {
  let state = 1;
  const random = () => (state = (48271 * state) % 2147483647) / 2147483647;
  const rows = Array.from({ length: ROWS }, (_, i) => {
    const [load, length, heat] = [10 * random(), 1 + 2 * random(), 20 + 200 * random()];
    const alloy = Object.keys(STIFFNESS)[i % 3];
    const bend =
      (load + 2.5 * Math.sin(1.1 * load + length)) * Math.sqrt(length) * (1 + heat / 600);
    const sag = bend / STIFFNESS[alloy] + 1.5 * (random() + random() + random() - 1.5);
    return [i + 1, load.toFixed(2), length.toFixed(2), heat.toFixed(0), alloy, sag.toFixed(3)];
  });
  const header = "id,load (kN),length (m),temperature (°C),alloy,sag (mm)";
  return new File([[header, ...rows].join("\n")], "beams.csv");
}
