"""`lpdip restore`, and the options that it shares with `lpdip demosaic`."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

from lpdip import CFA, Noise, Pretrained, RichardsonLucy, demosaic, mosaic, restore
from lpdip.io import imwrite, read_picture
from lpdip.io.geometry import Crop
from lpdip.io.picture import Metadata, Picture
from lpdip.operators import Blur

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 9.0, "CRPIX2": 5.0}
SKY |= {"CRVAL1": 10.0, "CRVAL2": 40.0, "CD1_1": -1e-3, "CD1_2": 2e-4, "CD2_1": 2e-4, "CD2_2": 1e-3}


def test_a_blur_is_a_deviation_or_a_picture_of_a_point_of_light(lpdip, photo):
    kernel = np.uint8([[10, 40, 0], [40, 255, 40], [0, 40, 90]])
    imwrite("psf.png", kernel)
    for option, blur in (("psf.png", Blur(kernel / kernel.sum())), ("0.8", Blur.gaussian(0.8))):
        lpdip(f"restore photo.png --blur {option} --method tvp --sigma 2 --gain 0 -f -o out.npy")
        np.testing.assert_allclose(
            np.load("out.npy"), restore(photo, blur, method="tvp", sigma=2), atol=0.01
        )


def test_enlarging_a_stack_keeps_its_axes_and_channels_apart_and_halves_its_voxels(lpdip):
    stack = np.full((2, 3, 12, 16), 100, np.uint16) * np.uint16([1, 30, 2])[:, None, None]
    sizes = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    tifffile.imwrite("in.ome.tif", stack, metadata=sizes, photometric="minisblack")
    lpdip("restore in.ome.tif --enlarge 2 --sigma 0 -o out.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif"), stack.repeat(2, 2).repeat(2, 3))
    assert read_picture("out.ome.tif").metadata.stack.voxel == {"Z": 2, "Y": 0.25, "X": 0.25}


def test_sky_coordinates_survive_a_crop_and_an_enlargement(lpdip):
    fits.writeto("in.fits", np.ones((20, 24), np.float32), fits.Header(SKY))
    lpdip("restore in.fits --enlarge 3 --crop 5,2,8,10 --sigma 0 -o out.fits")
    assert fits.getdata("out.fits").shape == (30, 24)
    before, after = (WCS(fits.getheader(name)) for name in ("in.fits", "out.fits"))
    np.testing.assert_allclose(
        after.pixel_to_world_values(4, 7), before.pixel_to_world_values(6, 4)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_crop_counts_from_the_upright_picture(orientation):
    pixels, metadata = np.arange(63).reshape(7, 9), Metadata(orientation=orientation)
    part = pixels[Crop(1, 2, 3, 4).within(pixels.shape, orientation)]
    whole, part = (Picture(each, metadata=metadata).upright().pixels for each in (pixels, part))
    np.testing.assert_array_equal(part, whole[2:6, 1:4])


def test_a_cropped_mosaic_keeps_its_phase_and_takes_a_strength(lpdip, photo):
    np.save("raw.npy", raw := mosaic(photo, "RGGB", 5, rng=0))
    options = "--cfa RGGB --steps 0 --sigma 5 --gain 0 --strength 70%,1 --crop 3,5,30,20"
    lpdip(f"demosaic raw.npy {options} -o out.npy")
    expected = demosaic(raw[5:25, 3:33], "BGGR", Pretrained(steps=0), 5, strength=(0.7, 1))
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=0.01)


def test_four_bands_go_from_an_array_of_responses_to_a_file_with_no_opacity(lpdip):
    responses = np.eye(4).reshape(2, 2, 4) + np.array([0, 0, 0, 0.5])
    np.save("rgbir.npy", responses)
    np.save("raw.npy", mosaic(np.full((12, 12, 4), (10, 20, 30, 40)), CFA(responses)))
    line = "demosaic raw.npy --cfa rgbir.npy --sigma 0 --method tvp -o"
    lpdip(line, "out.tif")
    assert not read_picture("out.tif").has_alpha
    np.testing.assert_allclose(read_picture("out.tif").pixels[6, 6], (10, 20, 30, 40), atol=0.1)
    assert "cannot hold 4 bands" in lpdip(line, "out.png", status=2).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--blur --enlarge is required"),
        ("--blur absent.png", "a file or a number"),
        ("--blur points", "no star or bead"),
        ("--blur 1 --na 1.4", "for --blur widefield"),
        ("--blur widefield --wavelength 0.52", "in nanometres"),
        ("--blur widefield --na 1.4 --wavelength 520 --index 1.5", "add --voxel"),
        ("--blur 1 --enlarge 2", "not allowed"),
        ("--blur 1 --strength 0,5", "decimals take a point"),
        ("--blur 1 --strength 70", "from 0 to 1"),
        ("--blur 1 --crop 40,0,9,9", "48 wide and 40 high"),
        ("--blur 1 --crop 0,0,0,9", "X,Y,WIDTH,HEIGHT"),
    ],
)
def test_mistakes_are_named(lpdip, photo, options, cause):
    assert cause in lpdip(f"restore photo.png -o out.png {options}", status=2).err


def beads(path, channels=1, **metadata):
    """Write a stack of beads, with voxels of 0.3 by 0.1 by 0.1 micrometres, and return it."""
    rng, scene = np.random.default_rng(0), np.zeros((14, 40, 40))
    scene[7, [10, 11, 29], [10, 28, 20]] = 1e5
    stack = rng.poisson(100 + ndimage.gaussian_filter(scene, 1), (channels, *scene.shape))
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 0.3}
    stack, metadata = stack.astype(np.float32), {"axes": "CZYX"} | sizes | metadata
    tifffile.imwrite(path, stack, metadata=metadata, photometric="minisblack")
    return stack


QUICKLY = "--method rl --steps 3 --sigma 0 --gain 1 -f -o out.ome.tif"


def quickly(stack, blur):
    return restore(stack, blur, method=RichardsonLucy(3), sigma=Noise(0, 1))


def test_each_channel_of_a_stack_gets_the_blur_of_its_own_optics(lpdip):
    stack = beads("in.ome.tif", 2, Channel={"EmissionWavelength": [460, 600]})
    assert (
        "give --na, --index"
        in lpdip(f"restore in.ome.tif --blur widefield {QUICKLY}", status=2).err
    )
    lens = (
        '<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="1.3" Immersion="Oil"/>'
    )
    xml = tifffile.tiffcomment("in.ome.tif").replace("<Image ", f"{lens}</Instrument><Image ")
    tifffile.tiffcomment("in.ome.tif", xml)
    for options, na, voxel in ("", 1.3, 0.1), ("--na 1.4 --voxel 0.3,0.2,0.2", 1.4, 0.2):
        lpdip(f"restore in.ome.tif --blur widefield {options} {QUICKLY}")
        optics = {"na": na, "index": 1.515, "voxel": (0.3, voxel, voxel)}
        for result, each, light in zip(
            tifffile.imread("out.ome.tif"), stack, (0.46, 0.6), strict=True
        ):
            expected = quickly(each, Blur.widefield(wavelength=light, **optics))
            np.testing.assert_allclose(result, expected, rtol=1e-3)


def test_a_confocal_stack_is_not_given_a_widefield_blur(lpdip):
    beads("in.ome.tif", Channel={"AcquisitionMode": "SpinningDiskConfocal"})
    assert "not widefield" in lpdip(f"restore in.ome.tif --blur widefield {QUICKLY}", status=2).err


def test_a_stacks_own_beads_and_a_finer_kernel_on_a_background_give_its_true_blur(lpdip):
    [stack] = beads("in.ome.tif")
    point = np.pad([[[1.0]]], [(5, 5), (14, 14), (14, 14)])
    fine = np.float32(50 + 1e5 * ndimage.gaussian_filter(point, (1, 2, 2)))
    sizes = {"PhysicalSizeX": 0.05, "PhysicalSizeY": 0.05, "PhysicalSizeZ": 0.3}
    tifffile.imwrite("psf.ome.tif", fine, metadata={"axes": "ZYX"} | sizes)
    expected = quickly(stack, Blur(ndimage.gaussian_filter(point, 1)))
    assert expected.max() > 2 * stack.max()
    for blur in ("points", "psf.ome.tif"):
        lpdip(f"restore in.ome.tif --blur {blur} {QUICKLY}")
        assert tifffile.imread("out.ome.tif").max() == pytest.approx(expected.max(), rel=0.1)


def test_a_mosaic_is_deblurred_as_it_is_demosaiced(lpdip, photo):
    np.save("raw.npy", raw := mosaic(photo, "RGGB", 5, rng=0))
    lpdip("demosaic raw.npy --cfa RGGB --sigma 5 --gain 0 --blur 0.8 -o out.npy")
    expected = demosaic(raw, "RGGB", sigma=5, blur=Blur.gaussian(0.8))
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=0.01)


def test_the_standard_errors_of_a_deblurred_picture_are_written(lpdip, photo):
    lpdip("restore photo.png --blur 1 --sigma 5 --gain 0 -o out.png --error error.npy")
    _, info = restore(photo, Blur.gaussian(1), sigma=5, rng=0, full_output=True)
    assert np.load("error.npy").mean() == pytest.approx(info.error.mean(), rel=0.1)


def test_sharpened_counts_that_outgrow_their_type_are_kept(lpdip):
    star = np.uint16(100 + ndimage.gaussian_filter(np.pad([[1e6]], 20), 2))
    imwrite("in.tif", star)
    assert "floats" in lpdip("restore in.tif --blur 2 --sigma 1 --gain 0 -o out.tif").out
    expected = restore(star, Blur.gaussian(2), sigma=1)
    assert expected.max() > 2**16
    np.testing.assert_allclose(tifffile.imread("out.tif"), expected, rtol=1e-4)


def test_noise_that_the_strength_has_scaled_is_not_called_measured(lpdip):
    np.save("in.npy", np.random.default_rng(0).normal(500, 20, (24, 28)))
    assert "measured sigma" in lpdip("restore in.npy --blur 1 --method tvp -o a.npy").out
    assert "used sigma" in lpdip("restore in.npy --blur 1 --method tvp --strength 2 -o b.npy").out


def test_an_empty_time_point_stays_empty_and_the_others_are_restored(lpdip):
    movie = np.random.default_rng(0).normal(500, 20, (3, 20, 22)).astype(np.float32)
    movie[1] = np.nan
    tifffile.imwrite("in.tif", movie, photometric="minisblack", metadata={"axes": "TYX"})
    lpdip("restore in.tif --enlarge 2 --method tvp -o out.tif --error error.tif")
    for found in map(tifffile.imread, ("out.tif", "error.tif")):
        assert found.shape == (3, 40, 44)
        assert np.isnan(found[1]).all() and np.isfinite(found[::2]).all()
