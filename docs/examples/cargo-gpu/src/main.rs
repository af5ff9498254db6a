use pylinkwrap_launch::{Error, Grid, device, global, launch};

const ROWS: usize = 100;

fn main() -> Result<(), Error> {
    let device = match device!() {
        Err(Error::NoDevice(_)) => {
            println!("no GPU: the kernels were registered, but not run");
            return Ok(());
        }
        opened => opened?,
    };
    let grid = Grid::new(4, 32);
    let integers: Vec<i64> = (0..3 * ROWS as i64).collect();
    let reals: Vec<f32> = integers.iter().map(|value| *value as f32).collect();

    let (integer_table, mut integer_sums) = (device.buffer(&integers)?, device.buffer(&[0; ROWS])?);
    let (real_table, mut real_sums) = (device.buffer(&reals)?, device.buffer(&[0.0; ROWS])?);
    let mut heights = device.buffer(&[0.0; 128])?;
    global!(device, demo::STEP)?.write(0.25)?;
    // SAFETY: each thread writes only the value at its own index.
    unsafe {
        launch!(device, demo::row_sums::<i64>, grid, &integer_table, 3, -1 << 32, &mut integer_sums)?;
        launch!(device, demo::row_sums::<f32>, grid, &real_table, 3, 0.5, &mut real_sums)?;
        launch!(device, demo::wave, grid, &mut heights)?;
    }

    let sums = (0..ROWS as i64).map(|row| 9 * row + 3);
    assert_eq!(integer_sums.read()?, sums.clone().map(|sum| -sum << 32).collect::<Vec<_>>());
    assert_eq!(real_sums.read()?, sums.map(|sum| sum as f32 / 2.0).collect::<Vec<_>>());
    for (index, height) in heights.read()?.into_iter().enumerate() {
        assert!((height - (index as f32 / 4.0).sin()).abs() < 1e-5, "height {index} is {height}");
    }
    println!("{} sums and 128 sines are right", global!(device, demo::SUMS)?.read()?);
    Ok(())
}
