# Downloads programs and unpacks containerd's archive, into the work folder only.

# .NET Framework knows the system's proxy, but not the variables that containerd and the kubelet go by.
function Get-ProxyFromEnvironment($Uri) {
    foreach ($name in "$env:NO_PROXY" -split '[,\s]+' -ne '') {
        if ($name -eq '*' -or ".$($Uri.Host)" -like "*.$($name -replace '^\*?\.')") { return }
    }
    if ($Uri.Scheme -eq 'https') { $env:HTTPS_PROXY } else { $env:HTTP_PROXY }
}

function Save-Response($Uri, $Proxy, $Path) {
    $request = [Net.WebRequest]::Create($Uri)
    $request.Timeout = $request.ReadWriteTimeout = 300000
    if ($Proxy) {
        $address = [uri]($Proxy -replace '^(?!\w+://)', 'http://')
        $request.Proxy = [Net.WebProxy]::new("http://$($address.Authority)")
        if ($address.UserInfo -match '(.*?):(.*)') {
            $request.Proxy.Credentials = [Net.NetworkCredential]::new([uri]::UnescapeDataString($Matches[1]), [uri]::UnescapeDataString($Matches[2]))
        }
    }
    try { $response = $request.GetResponse() }
    catch {
        # A host gets two connections, and a refusal that is left open keeps one.
        $refusal = $_.Exception.InnerException.Response
        if ($refusal) { $refusal.Dispose() }
        throw
    }
    $file = [IO.File]::Create($Path)
    try { $response.GetResponseStream().CopyTo($file) }
    finally { $file.Dispose(); $response.Dispose() }
}

function Get-Download($Url, $Sha256, $Proxy) {
    # Windows Server 2019 may offer only TLS 1.0 unless told otherwise. Zero leaves the choice to the system.
    if ([int][Net.ServicePointManager]::SecurityProtocol) { [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor 3072 }
    $uri = [uri]$Url
    if (!$Proxy) { $Proxy = Get-ProxyFromEnvironment $uri }
    New-Folder $Run.Work
    $download = "$($Run.Work)/$([guid]::NewGuid())"
    Invoke-Retried "downloading $($uri.Scheme)://$($uri.Authority)$($uri.AbsolutePath)" {
        Save-Response $uri $Proxy $download
        $actual = Get-HashOfFile $download
        if ($actual -ne $Sha256) { throw "its SHA-256 is $actual, not $Sha256. Check the URL and the checksum" }
    }
    $download
}

function Invoke-Tar($Arguments) {
    # The tar that Git puts on PATH takes a drive letter for a host.
    $tar = if ($env:SystemRoot) { "$env:SystemRoot\System32\tar.exe" } else { 'tar' }
    $result = Invoke-Program $tar $Arguments
    if ($result.Failed) { throw "the containerd archive cannot be unpacked. It must be a .tar.gz: $($result.Err)" }
    $result.Out -split '\r?\n' -ne ''
}

# Returns the folder that holds containerd.exe.
function Expand-Containerd($Archive) {
    foreach ($name in Invoke-Tar '-tzf', $Archive) {
        # Windows drops dots and spaces from the end of a name, and a colon names a drive or a stream.
        if ($name -match '^[\\/]|:|(^|[\\/])\.\.[. ]*([\\/]|$)') { throw "the containerd archive holds $name, which leads out of its folder. Use a release of containerd" }
    }
    if (Invoke-Tar '-tvzf', $Archive | Where-Object { $_ -cnotmatch '^[-d]' }) { throw 'the containerd archive holds a link or a device, which could lead out of its folder. Use a release of containerd' }
    New-Folder "$Archive.d"
    $null = Invoke-Tar '-xzf', $Archive, '-C', "$Archive.d"
    $found = [IO.Directory]::GetFiles("$Archive.d", 'containerd.exe', 'AllDirectories')
    if ($found.Count -ne 1) { throw "the containerd archive holds $($found.Count) files named containerd.exe. Use a release of containerd for Windows" }
    Get-Folder $found[0].Replace('\', '/')
}

function Add-Program($Record) {
    $path, $url, $sha256, $advice = $Record.Fields
    $path = Get-Path $path
    if ([IO.File]::Exists($path) -and (!$url -or (Get-HashOfFile $path) -eq $sha256)) { return }
    if (!$url) { throw "$path is missing. $advice" }
    $Run.Programs[$path] = Get-Download $url $sha256
}
